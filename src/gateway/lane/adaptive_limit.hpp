#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "base/clock.hpp"

namespace bloomgate::gateway {

// How many requests at a time the origin has room for. The limit grows while their latency stays near the baseline,
// which is that of requests that ran alone, and shrinks when they begin to queue there.
class AdaptiveLimit {
 public:
  // One, while the baseline is being measured: under a lasting flood no request would run alone otherwise.
  std::size_t limit(Instant now) const { return is_measuring(now) ? 1 : limit_; }

  // `is_reached`: the limit has been holding requests back, so a higher one would be used.
  void record(Duration latency, bool ran_alone, bool is_reached, Instant now) {
    if (!is_measuring(now)) adjust(latency, is_reached);
    if (!ran_alone) return;
    alone_.push_back(latency);
    if (alone_.size() < kBaselineSamples) return;
    baseline_ = take_median(alone_);
    measured_at_ = now;
  }

 private:
  static constexpr std::size_t kBaselineSamples = 3;
  static constexpr std::size_t kLeastWindow = 4;
  static constexpr std::size_t kHighestLimit = 4096;
  static constexpr Duration kBaselineLifetime = 30s;
  static constexpr Duration kNoise = 2ms;

  static Duration take_median(std::vector<Duration>& samples) {
    const auto middle = samples.begin() + static_cast<std::ptrdiff_t>(samples.size() / 2);
    std::nth_element(samples.begin(), middle, samples.end());
    const Duration median = *middle;
    samples.clear();
    return median;
  }

  bool is_measuring(Instant now) const { return !baseline_ || now - measured_at_ > kBaselineLifetime; }

  void adjust(Duration latency, bool is_reached) {
    window_.push_back(latency);
    if (window_.size() < std::max(kLeastWindow, limit_)) return;
    const Duration median = take_median(window_);
    baseline_ = std::min(*baseline_, median);
    const Duration target = *baseline_ * 3 / 2 + kNoise;
    if (median > target) {
      const double share = std::max(0.5, to_seconds(target) / to_seconds(median));
      limit_ = std::max<std::size_t>(1, static_cast<std::size_t>(static_cast<double>(limit_) * share));
      has_met_congestion_ = true;
    } else if (is_reached) {
      limit_ = std::min(kHighestLimit, limit_ + (has_met_congestion_ ? 1 + limit_ / 8 : limit_));
    }
  }

  std::size_t limit_ = 2;
  bool has_met_congestion_ = false;
  std::optional<Duration> baseline_;
  Instant measured_at_;
  std::vector<Duration> alone_;
  std::vector<Duration> window_;
};

}  // namespace bloomgate::gateway
