#pragma once

#include <atomic>
#include <string_view>
#include <vector>

#include "base/clock.hpp"
#include "base/hash.hpp"
#include "base/random.hpp"

namespace bloomgate::gateway {

// Remembers texts for one to two periods, in fixed memory; a newcomer may displace one. Safe from any thread.
class RecentSet {
 public:
  RecentSet(std::size_t slots, Duration period) : slots_(slots), period_(period) {}

  void add(std::string_view text, Instant now) {
    const std::uint64_t hash = hash64(text, seed_);
    slots_[hash % slots_.size()].store(hash + era(now), std::memory_order_relaxed);
  }

  bool contains(std::string_view text, Instant now) const {
    const std::uint64_t hash = hash64(text, seed_);
    return hash + era(now) - slots_[hash % slots_.size()].load(std::memory_order_relaxed) <= 1;
  }

 private:
  std::uint64_t era(Instant now) const { return static_cast<std::uint64_t>(now.time_since_epoch() / period_); }

  std::vector<std::atomic<std::uint64_t>> slots_;
  Duration period_;
  std::uint64_t seed_ = secret_random();
};

}  // namespace bloomgate::gateway
