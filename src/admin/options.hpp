#pragma once

#include <string>
#include <string_view>

#include "base/clock.hpp"
#include "base/text.hpp"
#include "keyset/spec.hpp"
#include "net/address.hpp"

namespace bloomgate::admin {

struct Options {
  net::Endpoint listen{"127.0.0.1", 8081};
  std::string token;  // empty: none, and `listen` must be loopback
};

// What POST /keys/check can be asked about.
struct KeySetSettings {
  std::string name;
  keyset::WatchSpec watch;
  Duration max_staleness = 0s;
};

// Decided without DNS, whose answers can be anybody's.
inline bool is_loopback(std::string_view host) {
  const auto address = net::Address::parse(host);
  return address ? address->is_loopback() : iequals(host, "localhost");
}

}  // namespace bloomgate::admin
