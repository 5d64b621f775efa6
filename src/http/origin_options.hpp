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

  // "http://host[:port]" or "https://host[:port]". Throws SetupError, which says what is wrong.
  static Origin parse(std::string_view url);
  // As a Host field names it.
  std::string authority() const;
  bool operator==(const Origin&) const = default;
};

struct OriginOptions {
  std::vector<Origin> origins;  // used in turn; one that refuses connections is skipped for a while
  net::TlsTrust trust;
  std::size_t max_concurrent = 1024;  // requests waiting for an origin to begin its answer
  std::size_t max_queued = 16'384;    // requests waiting to be one of those
  Duration queue_timeout = 10s;
  Duration connect_timeout = 3s;
  Duration stall_timeout = 60s;  // for the answer to begin, and for each later part of it
  bool log_failures = true;
};

// Null if no origin uses TLS. Throws SetupError if the authorities cannot be read.
net::Tls client_tls_for(const OriginOptions& options);

}  // namespace bloomgate::http
