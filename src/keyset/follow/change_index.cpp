#include "keyset/follow/change_index.hpp"

#include <algorithm>
#include <new>

#include "base/hash.hpp"
#include "base/random.hpp"

namespace bloomgate::keyset {
namespace {

template <class Number>
void raise_to(Number& stored, Number value) {
  const std::atomic_ref current(stored);
  Number seen = current.load(std::memory_order_relaxed);
  while (seen < value && !current.compare_exchange_weak(seen, value)) {
  }
}

}  // namespace

void LastChange::raise(std::uint64_t clock, Instant learned) {
  raise_to(clock_, clock);
  raise_to(learned_, learned.time_since_epoch().count());
}

ChangeIndex::ChangeIndex(std::uint64_t epoch)
    : epoch_(epoch), multiplier_(secret_random() | 1), memory_(std::calloc(2 * kBuckets + 1, sizeof(Bucket))) {
  if (!memory_) throw std::bad_alloc();
  void* start = memory_.get();
  std::size_t room = 2 * sizeof(Bucket);
  clocks_ = static_cast<Bucket*>(std::align(sizeof(Bucket), sizeof(Bucket), start, room));
  times_ = clocks_ + kBuckets;
}

// The floor rises before a slot is overwritten, and readers look at the floor last, so they miss no key.
void ChangeIndex::touch(SourceHistory& history, std::string_view key, std::uint64_t clock, Instant learned) {
  if (clock > kClockMask) return history.floor.raise(clock, learned);
  const auto [bucket, tag] = locate(history, hash64(key));
  Bucket& clocks = clocks_[bucket];
  Bucket& times = times_[bucket];
  const auto raise = [](std::atomic<std::uint64_t>& word, std::uint64_t value) {
    word.store(std::max(word.load(), value), std::memory_order_release);
  };
  const std::lock_guard lock(writer_mutex_);
  const auto* const chosen = std::ranges::min_element(clocks.slots, {}, [tag = tag](const auto& word) {
    const std::uint64_t value = word.load();
    return (value & ~kClockMask) == tag ? 0 : 1 + (value & kClockMask);
  });
  const auto slot = static_cast<std::size_t>(chosen - clocks.slots.data());
  const std::uint64_t old = *chosen;
  const bool evicts = (old & ~kClockMask) != tag;
  if (evicts) {
    raise(clocks.floor, old & kClockMask);
    raise(times.floor, times.slots[slot]);
  }
  raise(times.slots[slot], static_cast<std::uint64_t>(learned.time_since_epoch().count()));
  clocks.slots[slot].store(evicts ? tag | clock : std::max(old, tag | clock), std::memory_order_release);
  history.latest.raise(clock, learned);
}

bool ChangeIndex::is_touched_after(const SourceHistory& history, std::uint64_t key_hash, std::uint64_t clock) const {
  const auto [bucket, tag] = locate(history, key_hash);
  for (const auto& slot : clocks_[bucket].slots) {
    const std::uint64_t touched = slot.load(std::memory_order_acquire) ^ tag;
    if (touched <= kClockMask && touched > clock) return true;
  }
  return clocks_[bucket].floor.load(std::memory_order_acquire) > clock;
}

bool ChangeIndex::is_touched_after(const SourceHistory& history, std::uint64_t key_hash, Instant time) const {
  const auto [bucket, tag] = locate(history, key_hash);
  const auto is_later = [time](std::uint64_t learned) { return learned != 0 && Instant(Duration(learned)) > time; };
  for (std::size_t slot = 0; slot < kSlots; ++slot) {
    if ((clocks_[bucket].slots[slot] & ~kClockMask) == tag && is_later(times_[bucket].slots[slot])) return true;
  }
  return is_later(times_[bucket].floor);
}

}  // namespace bloomgate::keyset
