#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <mutex>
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
  LastChange latest;           // of any one key
};

// When each key was last touched in one epoch, in fixed memory. A bucket tells its keys apart by a tag. When it is full
// it forgets its oldest key and raises its own floor, which can cost other keys a miss and never a wrong answer.
// Safe from any thread; readers take no lock. Keys are given to readers as their hash64().
class ChangeIndex {
 public:
  explicit ChangeIndex(std::uint64_t epoch);

  std::uint64_t epoch() const { return epoch_; }

  // That of the last poll applied.
  std::uint64_t clock() const { return clock_.load(std::memory_order_acquire); }
  void advance(std::uint64_t clock) { clock_.store(clock, std::memory_order_release); }

  void touch(SourceHistory& history, std::string_view key, std::uint64_t clock, Instant learned);

  // These leave the source's own floor to the caller.
  bool is_touched_after(const SourceHistory& history, std::uint64_t key_hash, std::uint64_t clock) const;
  bool is_touched_after(const SourceHistory& history, std::uint64_t key_hash, Instant time) const;

  void prefetch(const SourceHistory& history, std::uint64_t key_hash) const {
    __builtin_prefetch(&clocks_[locate(history, key_hash).bucket]);
  }

 private:
  static constexpr std::size_t kBuckets = std::size_t{1} << 17;  // 16 MB, of which only written pages are resident
  static constexpr std::size_t kSlots = 7;
  static constexpr int kClockBits = 44;
  static constexpr std::uint64_t kClockMask = (std::uint64_t{1} << kClockBits) - 1;

  // One cache line. In `clocks_` a slot holds a tag and a clock; in `times_`, when the change was learned of.
  struct Bucket {
    std::array<std::atomic<std::uint64_t>, kSlots> slots;
    std::atomic<std::uint64_t> floor;
  };

  struct Location {
    std::size_t bucket;
    std::uint64_t tag;  // in its place above the clock
  };

  Location locate(const SourceHistory& history, std::uint64_t key_hash) const {
    const std::uint64_t mixed = (key_hash ^ history.salt) * multiplier_;
    return {mixed / (UINT64_MAX / kBuckets + 1), (mixed * kBuckets) & ~kClockMask};
  }

  struct Free {
    void operator()(void* memory) const { std::free(memory); }
  };

  std::uint64_t epoch_;
  std::uint64_t multiplier_;  // secret, so that writers cannot aim at a bucket
  std::unique_ptr<void, Free> memory_;
  Bucket* clocks_;
  Bucket* times_;
  alignas(64) std::mutex writer_mutex_;
  alignas(64) std::atomic<std::uint64_t> clock_{0};
};

}  // namespace bloomgate::keyset
