#pragma once

#include <vector>

#include "base/hash.hpp"
#include "base/random.hpp"
#include "base/token_bucket.hpp"
#include "net/address.hpp"

namespace bloomgate::gateway {

// A client is an IPv4 address, or an IPv6 /64. Clients cannot tell which of them share bits of this.
inline std::uint64_t client_hash(const net::Address& client) {
  static const std::uint64_t seed = secret_random();
  return hash64({reinterpret_cast<const char*>(client.bytes.data()), client.is_v4() ? 16U : 8U}, seed);
}

// A token bucket for each client, in 4 MB however many there are. A client has one bucket in each of two tables and
// passes if either has a token, so sharing one with a flooder does not limit it. Safe from any thread.
class RateLimiter {
 public:
  explicit RateLimiter(Rate rate) : rate_(rate) {}

  // Zero if the request may pass, otherwise how long until one may.
  Duration charge(const net::Address& client, Instant now) {
    const std::uint64_t hash = client_hash(client);
    TokenBucket& first = buckets_[hash % kTableSize];
    TokenBucket& second = buckets_[kTableSize + (hash >> 32) % kTableSize];
    const bool from_first = first.try_take(rate_, now);
    if (second.try_take(rate_, now) || from_first) return Duration::zero();
    return std::max(Duration(1), std::min(first.wait(rate_, now), second.wait(rate_, now)));
  }

 private:
  static constexpr std::size_t kTableSize = std::size_t{1} << 18;

  Rate rate_;
  std::vector<TokenBucket> buckets_ = std::vector<TokenBucket>(2 * kTableSize);
};

}  // namespace bloomgate::gateway
