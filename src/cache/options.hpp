#pragma once

#include <string>
#include <vector>

#include "base/clock.hpp"

namespace bloomgate::cache {

// One route's caching rules.
struct Policy {
  Duration ttl = 60s;
  Duration null_ttl = 30s;
  Duration stale_if_error = 0s;
  Duration max_lifetime = Duration::max();  // caps every lifetime, the origin's too
  // In these, * stands for any text, and a name after ! is not ignored.
  std::vector<std::string> ignore_headers;
  std::vector<std::string> key_headers;
  bool override_private = false;  // treat Rails' default "private, max-age=0" as no instruction
  std::vector<std::string> ignore_cookies;
  std::vector<std::string> ignore_params;
  bool compress = false;  // fills ask for uncompressed bodies, and the gateway compresses what it stores
};

struct StoreOptions {
  std::size_t memory_bytes = std::size_t{256} << 20;  // zero: no memory tier
  std::size_t max_entry_bytes = std::size_t{8} << 20;
  std::size_t tombstone_bytes = std::size_t{32} << 20;  // apart from the memory tier
};

// For each resource, in each tier.
constexpr std::size_t kMaxVariants = 64;

}  // namespace bloomgate::cache
