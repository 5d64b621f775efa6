#pragma once

#include <string_view>
#include <vector>

#include "base/clock.hpp"
#include "net/address.hpp"
#include "net/tls.hpp"

namespace bloomgate::http {

struct Origin {
  net::Endpoint endpoint;
  bool secure = false;

  // "http://host[:port]", "https://host[:port]" or "unix:/path". Throws SetupError, which says what is wrong.
  static Origin parse(std::string_view url);
  std::string url() const;
  // As a Host field names it.
  std::string authority() const;
  bool operator==(const Origin&) const = default;
};

// An upstream: one service, at one address or several.
struct OriginOptions {
  std::vector<Origin> origins;  // used in turn; one that is unreachable or hangs is skipped until it is back
  std::string host;             // if set, it is sent as Host in place of the client's
  std::string health_path;      // if set, an origin is used only while this answers with a status under 400
  net::TlsTrust trust;
  std::size_t max_concurrent = 1024;  // requests waiting for an origin to begin its answer
  std::size_t max_queued = 16'384;    // requests waiting to be one of those
  Duration queue_timeout = 10s;
  Duration connect_timeout = 3s;
  Duration stall_timeout = 60s;  // for the answer to begin, and for each later part of it
  bool log_failures = true;

  // Further upstreams, which use this one's `trust`. A request goes to the one with the longest prefix of its path.
  std::vector<OriginOptions> named;
  std::string name;  // both are empty for the main upstream
  std::string prefix;
};

// One thread's equal share of the caps, which are for the whole process.
OriginOptions share_for_one_of(std::size_t threads, OriginOptions options);

// Tells apart the services that may answer paths with this start. Only an upstream's first address counts, so adding
// a backend after it changes nothing.
std::string identity_of(const OriginOptions& options, std::string_view path_start);

bool uses_tls(const OriginOptions& options);

// Null if no origin uses TLS. Throws SetupError if the authorities cannot be read.
net::Tls client_tls_for(const OriginOptions& options);

}  // namespace bloomgate::http
