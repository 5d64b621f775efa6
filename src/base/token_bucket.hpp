#pragma once

#include <algorithm>
#include <atomic>

#include "base/clock.hpp"

namespace bloomgate {

struct Rate {
  double per_second = 1;
  double burst = 1;
};

// A token bucket in one word: it holds the time at which it will be full again. Safe from any thread.
class TokenBucket {
 public:
  // Zero when a token is there now.
  Duration wait(Rate rate, Instant now) const { return wait(rate, now, full_at_.load(std::memory_order_relaxed)); }

  bool try_take(Rate rate, Instant now) {
    Instant full_at = full_at_.load(std::memory_order_relaxed);
    while (wait(rate, now, full_at) == Duration::zero()) {
      if (full_at_.compare_exchange_weak(full_at, std::max(full_at, now) + time_for(1, rate))) return true;
    }
    return false;
  }

  // Goes into debt if there is none.
  void take(Rate rate, Instant now) {
    Instant full_at = full_at_.load(std::memory_order_relaxed);
    while (!full_at_.compare_exchange_weak(full_at, std::max(full_at, now) + time_for(1, rate))) {
    }
  }

 private:
  static Duration time_for(double tokens, Rate rate) {
    return Duration(static_cast<Duration::rep>(tokens * 1e9 / rate.per_second));
  }

  static Duration wait(Rate rate, Instant now, Instant full_at) {
    return std::max(Duration::zero(), full_at - now - time_for(rate.burst - 1, rate));
  }

  std::atomic<Instant> full_at_{};
};

}  // namespace bloomgate
