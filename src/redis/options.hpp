#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/clock.hpp"
#include "net/address.hpp"
#include "net/tls.hpp"

namespace bloomgate::redis {

enum class Topology { single, sentinel, cluster };

struct Options {
  Topology topology = Topology::single;
  std::vector<net::Endpoint> nodes;  // the server, the sentinels, or some of the cluster's nodes
  std::string master_name;           // for Sentinel
  std::string sentinel_password;
  std::string user;
  std::string password;
  int database = 0;
  bool secure = false;
  net::TlsTrust trust;
  Duration timeout = 100ms;

  // redis[s]://[[user]:password@]host[:port][/database]. Throws SetupError, which never repeats the password.
  static Options parse(std::string_view url);
  bool operator==(const Options&) const = default;
};

}  // namespace bloomgate::redis
