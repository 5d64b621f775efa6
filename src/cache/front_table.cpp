#include "cache/front_table.hpp"

#include <bit>

namespace bloomgate::cache {
namespace {

constexpr std::size_t kMaxSets = 8192;
constexpr std::size_t kBudgetPerSet = std::size_t{16} << 10;
constexpr std::size_t kSweepShare = 16;  // of the budget

}  // namespace

FrontTable::FrontTable(MemoryTier& tier)
    : tier_(tier), sets_(std::bit_floor(std::clamp<std::size_t>(tier.budget() / kBudgetPerSet, 1, kMaxSets))) {}

const EntryPtr& FrontTable::find(Place place, const http::Request* request) {
  if (tier_.is_unused()) return none_;
  const std::uint64_t hash = tier_.hash(place.text);
  const auto tag = static_cast<std::uint32_t>(hash >> 32);
  Set& set = sets_[hash & (sets_.size() - 1)];
  Item* best = nullptr;
  for (std::size_t way = 0; way < kWays; ++way) {
    std::shared_ptr<Item>& item = set.items[way];
    if (set.tags[way] != tag || !item) continue;
    if (item->removed.load(std::memory_order_acquire)) {
      item.reset();
    } else if ((best == nullptr || item->is_better_than(*best)) && item->answers(place, request)) {
      best = item.get();
    }
  }
  if (best != nullptr) {
    best->count_use();
    return best->entry;
  }

  std::shared_ptr<Item> found = tier_.find(place, request);
  if (!found) return none_;
  found->count_use();
  sweep_if_much_was_removed(*found->entry);
  auto way = static_cast<std::size_t>(std::ranges::find(set.items, nullptr) - set.items.begin());
  if (way == kWays) way = next_victim_++ % kWays;
  set.tags[way] = tag;
  set.items[way] = std::move(found);
  return set.items[way]->entry;
}

// Large entries can turn the whole tier over between two timed sweeps.
void FrontTable::sweep_if_much_was_removed(const Entry& added) {
  const std::size_t much = tier_.budget() / kSweepShare;
  added_bytes_ += added.storage.size() + added.file_size() + sizeof added;
  if (added_bytes_ < much) return;
  added_bytes_ = 0;
  if (tier_.removed_bytes() - swept_at_ >= much) sweep();
}

void FrontTable::sweep() {
  const std::uint64_t removed_bytes = tier_.removed_bytes();
  if (removed_bytes == swept_at_) return;
  swept_at_ = removed_bytes;
  for (Set& set : sets_) {
    for (std::shared_ptr<Item>& item : set.items) {
      if (item && item->removed.load(std::memory_order_relaxed)) item.reset();
    }
  }
}

}  // namespace bloomgate::cache
