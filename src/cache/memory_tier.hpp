#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "cache/entry.hpp"

namespace bloomgate::cache {

// Where an entry is filed: under a Key, or under its resource as a whole, which is apart from every Key.
struct Place {
  static constexpr std::size_t kWhole = std::string_view::npos;

  std::string_view text;
  std::size_t resource_size = 0;

  static Place of(const Key& key) { return {key.text, key.resource_size}; }
  static Place of(std::string_view resource) { return {resource, kWhole}; }

  std::string_view resource() const { return text.substr(0, resource_size); }
  bool operator==(const Place&) const = default;
};

// An entry in a memory tier. Threads may go on reading one after it has been removed.
struct Item {
  static constexpr std::uint8_t kMaxUses = 3;

  std::string text;
  std::size_t resource_size = 0;
  EntryPtr entry;
  std::atomic<bool> removed{false};
  std::atomic<std::uint8_t> uses{0};

  Place place() const { return {text, resource_size}; }

  // `request` is null where Vary does not apply.
  bool answers(Place wanted, const http::Request* request) const {
    return place() == wanted && (request == nullptr || vary_matches(*entry, *request));
  }

  // Of two that answer a request, the compressed one.
  bool is_better_than(const Item& other) const {
    return entry->content_encoding.size() > other.entry->content_encoding.size();
  }

  // The count stops at its maximum, so a hot item's cache line is only read.
  void count_use() {
    if (const auto count = uses.load(std::memory_order_relaxed); count < kMaxUses) {
      uses.store(count + 1, std::memory_order_relaxed);
    }
  }
};

// Entries within a budget of bytes, evicted by S3-FIFO: a new one must be used again while it passes through a small
// queue to enter the main one, so a scan displaces little. Safe from any thread; each call locks one shard.
class MemoryTier {
 public:
  MemoryTier(std::size_t budget, std::size_t max_entry_bytes);
  ~MemoryTier();

  std::shared_ptr<Item> find(Place place, const http::Request* request);
  std::vector<std::shared_ptr<Item>> responses(std::string_view resource);
  EntryPtr latest_response(std::string_view resource);

  // Replaces the entries that contradict this one, unless one of them has a later stamp. A null entry and a response
  // contradict each other, whatever the variant. So do two that would both answer `request`.
  // Lists displace only each other once they hold a quarter of the budget.
  void put(Place place, const EntryPtr& entry, bool is_list = false, const http::Request* request = nullptr);
  void erase(std::string_view resource);

  // Counts the compressed copy that an entry has gained, and evicts as much.
  void recount(std::string_view resource, const Entry& entry);

  std::uint64_t hash(std::string_view text) const;
  std::size_t budget() const { return budget_; }
  bool is_unused() const { return !is_used_.load(std::memory_order_relaxed); }
  std::size_t bytes() const;
  std::size_t entries() const;
  std::uint64_t removed_bytes() const;  // since the start

 private:
  class Shard;
  Shard& shard_of(std::uint64_t resource_hash);
  std::size_t withheld_per_shard() const;

  std::size_t budget_;
  bool yields_;  // it holds bodies, so it makes room for those that outlast their eviction
  std::uint64_t seed_;
  std::atomic<bool> is_used_{false};
  std::vector<std::unique_ptr<Shard>> shards_;
};

}  // namespace bloomgate::cache
