#pragma once

#include "gateway/recent_set.hpp"
#include "gateway/settings.hpp"

namespace bloomgate::gateway {

// Bounds what reaches the origin of requests that look guarded but cannot be proved absent. Safe from any thread.
class NarrowLane {
 public:
  explicit NarrowLane(const NarrowLaneSettings& settings)
      : max_concurrent_(settings.max_concurrent),
        errors_{settings.errors_per_second, std::max(1.0, settings.errors_per_second)} {}

  // Real traffic, which a flood must not starve.
  bool served_lately(std::string_view target, Instant now) const { return served_.contains(target, now); }
  void note_served(std::string_view target, Instant now) { served_.add(target, now); }

  // After true, call leave().
  bool try_enter(Instant now) {
    if (error_budget_.wait(errors_, now) > Duration::zero()) return false;
    if (in_flight_.fetch_add(1, std::memory_order_relaxed) < max_concurrent_) return true;
    leave(false, now);
    return false;
  }

  void leave(bool with_error, Instant now) {
    in_flight_.fetch_sub(1, std::memory_order_relaxed);
    if (with_error) error_budget_.take(errors_, now);
  }

 private:
  std::size_t max_concurrent_;
  Rate errors_;
  TokenBucket error_budget_;
  std::atomic<std::size_t> in_flight_{0};
  RecentSet served_{8192, 10min};
};

}  // namespace bloomgate::gateway
