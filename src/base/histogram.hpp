#pragma once

#include <array>

#include "base/clock.hpp"
#include "base/counter.hpp"

namespace bloomgate {

// Durations in fixed buckets. Like Counter, it has one writer.
struct Histogram {
  static constexpr std::array<Duration, 16> kBounds{50us, 100us, 250us, 500us, 1ms,   2500us, 5ms,    10ms,
                                                    25ms, 50ms,  100ms, 250ms, 500ms, 1s,     2500ms, 10s};

  std::array<Counter, kBounds.size() + 1> buckets;  // not cumulative; the last has no upper bound
  Counter total_nanoseconds;

  void record(Duration duration) {
    std::size_t bucket = 0;
    while (bucket < kBounds.size() && duration > kBounds[bucket]) ++bucket;
    buckets[bucket].add();
    total_nanoseconds.add(static_cast<std::uint64_t>(duration.count()));
  }

  void add(const Histogram& other) {
    for (std::size_t i = 0; i < buckets.size(); ++i) buckets[i].add(other.buckets[i].value());
    total_nanoseconds.add(other.total_nanoseconds.value());
  }
};

}  // namespace bloomgate
