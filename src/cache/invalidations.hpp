#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <string_view>
#include <vector>

#include "base/clock.hpp"
#include "base/hash.hpp"
#include "base/random.hpp"

namespace bloomgate::cache {

// When resources were last invalidated, in fixed memory. Each resource marks two cells that others share, so an answer
// can be wrong only by being too late, and only when both cells were marked. Safe from any thread.
class Invalidations {
 public:
  void record(std::string_view resource, WallTime time) {
    for (const std::size_t cell : cells_of(resource)) raise(cells_[cell], time);
    raise(latest_, time);
  }

  bool happened_since(std::string_view resource, WallTime time) const {
    if (latest_.load() < time) return false;
    return std::ranges::all_of(cells_of(resource), [&](std::size_t cell) { return cells_[cell].load() >= time; });
  }

 private:
  static constexpr std::size_t kCells = std::size_t{1} << 18;

  std::array<std::size_t, 2> cells_of(std::string_view resource) const {
    const std::uint64_t hash = hash64(resource, seed_);
    return {hash % kCells, (hash >> 32) % kCells};
  }

  static void raise(std::atomic<WallTime>& cell, WallTime time) {
    for (WallTime old = cell.load(); old < time && !cell.compare_exchange_weak(old, time);) {
    }
  }

  std::uint64_t seed_ = secret_random();
  std::vector<std::atomic<WallTime>> cells_ = std::vector<std::atomic<WallTime>>(kCells);
  std::atomic<WallTime> latest_{};
};

}  // namespace bloomgate::cache
