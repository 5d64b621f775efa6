#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <vector>

#include "base/clock.hpp"

namespace bloomgate::gateway {

// How each client's requests in the narrow lane have fared, in 2 MB however many clients there are. A request costs one
// point, and a success pays two. A client has a cell in each of two tables and goes by the better,
// so sharing one with a flooder does not harm it. Safe from any thread, where a lost update does no harm.
class ClientScores {
 public:
  // Returns the score before this request.
  int charge(std::uint64_t client, Instant now) {
    int best = kLowest;
    update(client, now, [&best](int score) {
      best = std::max(best, score);
      return std::max(score - 1, kLowest);
    });
    return best;
  }

  void reward(std::uint64_t client, Instant now) {
    update(client, now, [](int score) { return std::min(score + 2, kHighest); });
  }

 private:
  static constexpr std::size_t kTableSize = std::size_t{1} << 18;
  static constexpr int kLowest = -32'000;
  static constexpr int kHighest = 256;
  static constexpr Duration kPeriod = 10s;  // in which a debt halves, down to one
  static constexpr int kKeptPeriods = 60;   // after which a client is forgotten

  struct alignas(4) Cell {
    std::int16_t score = 0;
    std::uint16_t period = 0;
  };

  template <class Change>
  void update(std::uint64_t client, Instant now, Change change) {
    const auto period = static_cast<std::uint16_t>(now.time_since_epoch() / kPeriod);
    for (const std::size_t index : {client % kTableSize, kTableSize + (client >> 32) % kTableSize}) {
      const Cell cell = cells_[index].load(std::memory_order_relaxed);
      const int age = static_cast<std::uint16_t>(period - cell.period);
      const int score = age > kKeptPeriods ? 0 : cell.score > 0 ? cell.score : cell.score >> std::min(age, 16);
      cells_[index].store({static_cast<std::int16_t>(change(score)), period}, std::memory_order_relaxed);
    }
  }

  std::vector<std::atomic<Cell>> cells_ = std::vector<std::atomic<Cell>>(2 * kTableSize);
};

}  // namespace bloomgate::gateway
