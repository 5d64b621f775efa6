#pragma once

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <string_view>

#include "base/clock.hpp"

namespace bloomgate::keyset {

// When something last changed: by the feed's clock, and by when this replica learned of it. It only moves forward,
// and is safe from any thread. All zeros is "never".
class LastChange {
 public:
  static constexpr Instant kLongAgo{};

  void raise(std::uint64_t clock, Instant learned);

  bool is_after(std::uint64_t clock) const { return std::atomic_ref(clock_).load(std::memory_order_relaxed) > clock; }
  bool is_after(Instant time) const {
    const Instant learned{Duration(std::atomic_ref(learned_).load(std::memory_order_relaxed))};
    return learned != kLongAgo && learned > time;
  }

 private:
  mutable std::uint64_t clock_ = 0;
  mutable Duration::rep learned_ = 0;
};

// What one epoch's log has said of one source, beyond its single keys.
struct SourceHistory {
  const std::uint64_t salt;  // keeps equal keys of different sources apart in the index
  LastChange floor;          // any key may have changed then
  // Keys may have changed unseen up to this clock, before this replica looked. Reading the retained log lowers it.
  std::atomic<std::uint64_t> blind_until;
  std::atomic<bool> reading_log;
  const Instant first_seen{};  // what the retained log holds may have happened as late as this
};

// When each key was last touched in one epoch, in fixed memory. Keys that share a slot outdate each other's entries,
// which costs a miss and never a wrong answer.
class ChangeIndex {
 public:
  explicit ChangeIndex(std::uint64_t epoch);

  std::uint64_t epoch() const { return epoch_; }

  // That of the last poll applied.
  std::uint64_t clock() const { return clock_.load(std::memory_order_acquire); }
  void advance(std::uint64_t clock) { clock_.store(clock, std::memory_order_release); }

  std::uint64_t hash(std::string_view key) const;
  LastChange& mark(const SourceHistory& history, std::uint64_t key_hash) const {
    return slots_.get()[(key_hash ^ history.salt) % kSlots];
  }

 private:
  static constexpr std::size_t kSlots = std::size_t{1} << 20;  // 16 MB, of which only written pages are resident

  struct Free {
    void operator()(LastChange* slots) const { std::free(slots); }
  };

  std::uint64_t epoch_;
  std::uint64_t seed_;
  std::unique_ptr<LastChange, Free> slots_;
  alignas(64) std::atomic<std::uint64_t> clock_{0};
};

}  // namespace bloomgate::keyset
