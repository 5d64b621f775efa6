#include "cache/memory_tier.hpp"

#include <array>
#include <bit>
#include <list>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "base/hash.hpp"
#include "base/random.hpp"
#include "cache/compressed_copies.hpp"

namespace bloomgate::cache {
namespace {

constexpr std::size_t kMaxShards = 64;
constexpr std::size_t kSmallQueueShare = 10;  // one part in this many
constexpr std::size_t kListShare = 4;         // likewise
constexpr std::size_t kBytesPerGhost = 1024;

// What malloc takes for a block of this size.
constexpr std::size_t block(std::size_t size) {
  return (size + 8 + 15) / 16 * 16;
}

bool contradicts(const Item& old, Place place, const Entry& entry, const http::Request* request) {
  if (old.place().resource() != place.resource()) return false;
  if (old.resource_size == Place::kWhole || place.resource_size == Place::kWhole) return true;
  if (old.text != place.text) return false;
  if (request != nullptr && vary_matches(*old.entry, *request)) return true;
  if (old.entry->accept != entry.accept || old.entry->content_encoding != entry.content_encoding) return false;
  return old.entry->vary != entry.vary || old.entry->selection == entry.selection;
}

bool is_later(const Stamp& a, const Stamp& b) {
  return a.lineage == b.lineage && a.clock > b.clock;
}

}  // namespace

class alignas(64) MemoryTier::Shard {
 public:
  explicit Shard(std::size_t budget) : ghosts_(budget / kBytesPerGhost + 1), budget_(budget) {
    budget_ -= std::min(budget_, ghost_bytes());
  }

  std::shared_ptr<Item> find(std::uint64_t resource_hash, Place place, const http::Request* request) {
    const std::lock_guard lock(mutex_);
    const std::shared_ptr<Item>* best = nullptr;
    for (auto [at, end] = index_.equal_range(resource_hash); at != end; ++at) {
      const std::shared_ptr<Item>& item = at->second->item;
      if (item->answers(place, request) && (best == nullptr || item->is_better_than(**best))) best = &item;
    }
    return best != nullptr ? *best : nullptr;
  }

  std::vector<std::shared_ptr<Item>> items(std::uint64_t resource_hash) {
    std::vector<std::shared_ptr<Item>> found;
    const std::lock_guard lock(mutex_);
    for (auto [at, end] = index_.equal_range(resource_hash); at != end; ++at) found.push_back(at->second->item);
    return found;
  }

  EntryPtr latest_response(std::uint64_t resource_hash, std::string_view resource) {
    const std::lock_guard lock(mutex_);
    const EntryPtr* latest = nullptr;
    for (auto [at, end] = index_.equal_range(resource_hash); at != end; ++at) {
      const Item& item = *at->second->item;
      if (item.entry->kind != Entry::Kind::response || item.place().resource() != resource) continue;
      if (latest == nullptr || item.entry->requested > (*latest)->requested) latest = &item.entry;
    }
    return latest != nullptr ? *latest : nullptr;
  }

  void put(std::uint64_t resource_hash, std::uint64_t place_hash, Place place, const EntryPtr& entry, bool is_list,
           const http::Request* request, std::size_t withheld) {
    Queue incoming;
    Node& node = incoming.emplace_back(Node{std::make_shared<Item>(), resource_hash, place_hash});
    node.item->text = std::string(place.text);
    node.item->resource_size = place.resource_size;
    node.item->entry = entry;
    node.bytes = cost_of(*node.item);

    Queue removed;  // freed after the lock is released
    const std::lock_guard lock(mutex_);
    if (!displace_contradicted(node, request, removed) || node.bytes > budget_ / 2) return;
    if (index_.count(resource_hash) >= kMaxVariants) remove(least_used_variant(resource_hash), removed);
    if (ghost_of(place_hash) == fingerprint(place_hash)) node.queue = kMain;
    if (is_list) node.queue = kLists;
    if (!make_room(node.bytes, is_list, withheld, removed)) return;

    node.credit = entry->charge.credit();
    credit_copies(node);
    index_.emplace(resource_hash, incoming.begin());
    bytes_[node.queue] += node.bytes;
    Queue& queue = queues_[node.queue];
    queue.splice(queue.end(), incoming);
  }

  void recount(std::uint64_t resource_hash, const Entry& entry, std::size_t withheld) {
    Queue removed;
    const std::lock_guard lock(mutex_);
    for (auto [at, end] = index_.equal_range(resource_hash); at != end; ++at) {
      Node& node = *at->second;
      if (node.item->entry->copies != entry.copies) continue;
      bytes_[node.queue] -= std::exchange(node.bytes, cost_of(*node.item));
      bytes_[node.queue] += node.bytes;
      credit_copies(node);
      make_room(0, node.queue == kLists, withheld, removed);
      return;
    }
  }

  void erase(std::uint64_t resource_hash) {
    Queue removed;
    const std::lock_guard lock(mutex_);
    for (auto at = index_.find(resource_hash); at != index_.end(); at = index_.find(resource_hash)) remove(at, removed);
  }

  std::size_t bytes() const {
    const std::lock_guard lock(mutex_);
    return index_.empty() ? 0 : queued_bytes() + index_bytes() + ghost_bytes();
  }

  std::size_t entries() const {
    const std::lock_guard lock(mutex_);
    return index_.size();
  }

  std::uint64_t removed_bytes() const { return removed_bytes_.load(std::memory_order_relaxed); }

 private:
  enum QueueName : std::uint8_t { kSmall, kMain, kLists };

  struct Node {
    std::shared_ptr<Item> item;
    std::uint64_t resource_hash;
    std::uint64_t place_hash;
    std::size_t bytes = 0;
    QueueName queue = kSmall;
    body_memory::Charge credit;  // the body counts against the tier's budget instead
    body_memory::Charge copies_credit;
  };
  using Queue = std::list<Node>;                                          // the oldest first
  using Index = std::unordered_multimap<std::uint64_t, Queue::iterator>;  // by resource

  static std::size_t cost_of(const Item& item) {
    constexpr std::size_t kLinks = 2 * sizeof(void*);  // of a list's node, or a shared object's counts
    constexpr std::size_t kFixed = block(sizeof(Item) + kLinks) + block(sizeof(Entry) + kLinks) +
                                   block(sizeof(Node) + kLinks) + block(sizeof(Index::value_type) + sizeof(void*));
    return kFixed + block(item.text.capacity() + 1) + block(item.entry->storage.capacity() + 1) +
           item.entry->file_size() + item.entry->stamp.read_set.size() +
           (item.entry->copies ? item.entry->copies->bytes() : 0);
  }

  static void credit_copies(Node& node) {
    if (const auto& copies = node.item->entry->copies) {
      node.copies_credit = body_memory::Charge(copies->charged_bytes()).credit();
    }
  }

  // False if `bytes` more do not fit even when it is empty.
  bool make_room(std::size_t bytes, bool is_list, std::size_t withheld, Queue& removed) {
    const std::size_t room = budget_ - std::min(budget_, withheld);
    while (is_list && bytes_[kLists] + bytes > budget_ / kListShare && !queues_[kLists].empty())
      evict_one(removed, true);
    while (queued_bytes() + index_bytes() + bytes > room && !index_.empty()) evict_one(removed, false);
    return bytes <= room;
  }

  std::size_t queued_bytes() const { return bytes_[kSmall] + bytes_[kMain] + bytes_[kLists]; }
  std::size_t index_bytes() const { return index_.bucket_count() * sizeof(void*); }
  std::size_t ghost_bytes() const { return ghosts_.size() * sizeof(ghosts_[0]); }
  std::uint32_t& ghost_of(std::uint64_t place_hash) { return ghosts_[place_hash % ghosts_.size()]; }
  static std::uint32_t fingerprint(std::uint64_t place_hash) { return place_hash >> 32 | 1; }

  // False if the node is the one that is out of date. Otherwise it takes over the standing of those that it replaces.
  bool displace_contradicted(Node& node, const http::Request* request, Queue& removed) {
    const Item& item = *node.item;
    for (auto [at, end] = index_.equal_range(node.resource_hash); at != end;) {
      const Node& old = *at->second;
      if (!contradicts(*old.item, item.place(), *item.entry, request)) {
        ++at;
        continue;
      }
      if (is_later(old.item->entry->stamp, item.entry->stamp)) return false;
      if (old.queue == kMain || old.item->uses > 0) node.queue = kMain;
      remove(at++, removed);
    }
    return true;
  }

  // If all have been used, their counts decay, so that variants which were once popular do not stay for ever.
  Index::iterator least_used_variant(std::uint64_t resource_hash) {
    const auto [first, end] = index_.equal_range(resource_hash);
    const auto least = std::min_element(first, end, [](const auto& a, const auto& b) {
      const auto rank = [](const Item& item) { return std::pair(item.uses.load(), item.entry->requested); };
      return rank(*a.second->item) < rank(*b.second->item);
    });
    if (least->second->item->uses > 0) {
      for (auto at = first; at != end; ++at) forget_one_use(*at->second->item);
    }
    return least;
  }

  static void forget_one_use(Item& item) {
    item.uses.store(std::max(item.uses.load(std::memory_order_relaxed) - 1, 0), std::memory_order_relaxed);
  }

  // Lists that nobody uses again give way to rows.
  QueueName queue_to_evict_from() const {
    const Queue& lists = queues_[kLists];
    if (!lists.empty() && (lists.front().item->uses == 0 || lists.size() == index_.size())) return kLists;
    return queues_[kMain].empty() || bytes_[kSmall] > budget_ / kSmallQueueShare ? kSmall : kMain;
  }

  void evict_one(Queue& removed, bool among_lists) {
    // Readers raise the counts without the lock, so the number of second chances needs a bound of its own.
    for (std::size_t chances = index_.size() * (Item::kMaxUses + 1);; --chances) {
      const QueueName from = among_lists ? kLists : queue_to_evict_from();
      Queue& queue = queues_[from];
      Node& node = queue.front();
      if (node.item->uses == 0 || chances == 0) {
        if (from == kSmall) ghost_of(node.place_hash) = fingerprint(node.place_hash);
        auto at = index_.equal_range(node.resource_hash).first;
        while (&*at->second != &node) ++at;
        return remove(at, removed);
      }
      if (from == kSmall) {
        node.queue = kMain;
        bytes_[kSmall] -= node.bytes;
        bytes_[kMain] += node.bytes;
      }
      forget_one_use(*node.item);
      queues_[node.queue].splice(queues_[node.queue].end(), queue, queue.begin());
    }
  }

  void remove(Index::iterator at, Queue& removed) {
    const Queue::iterator node = at->second;
    node->item->removed.store(true, std::memory_order_release);
    bytes_[node->queue] -= node->bytes;
    removed_bytes_.store(removed_bytes() + node->bytes, std::memory_order_relaxed);
    removed.splice(removed.end(), queues_[node->queue], node);
    index_.erase(at);
  }

  mutable std::mutex mutex_;
  Index index_;
  std::array<Queue, 3> queues_;
  std::vector<std::uint32_t> ghosts_;  // places lately evicted from the small queue, which go to the main one on return
  std::size_t budget_;
  std::array<std::size_t, 3> bytes_{};
  std::atomic<std::uint64_t> removed_bytes_{0};
};

MemoryTier::MemoryTier(std::size_t budget, std::size_t max_entry_bytes)
    : budget_(budget), yields_(max_entry_bytes > 0), seed_(secret_random()) {
  // Each shard must have room for a few of the largest entries.
  const std::size_t min_shard_bytes = std::max<std::size_t>(4 * max_entry_bytes, std::size_t{1} << 20);
  const std::size_t count = std::bit_floor(std::clamp<std::size_t>(budget / min_shard_bytes, 1, kMaxShards));
  for (std::size_t i = 0; i < count; ++i) shards_.push_back(std::make_unique<Shard>(budget / count));
}

MemoryTier::~MemoryTier() = default;

std::uint64_t MemoryTier::hash(std::string_view text) const {
  return hash64(text, seed_);
}

MemoryTier::Shard& MemoryTier::shard_of(std::uint64_t resource_hash) {
  return *shards_[resource_hash >> 32 & (shards_.size() - 1)];
}

std::shared_ptr<Item> MemoryTier::find(Place place, const http::Request* request) {
  const std::uint64_t resource_hash = hash(place.resource());
  return shard_of(resource_hash).find(resource_hash, place, request);
}

std::vector<std::shared_ptr<Item>> MemoryTier::responses(std::string_view resource) {
  auto found = shard_of(hash(resource)).items(hash(resource));
  std::erase_if(found, [resource](const auto& item) {
    return item->entry->kind != Entry::Kind::response || item->place().resource() != resource;
  });
  return found;
}

EntryPtr MemoryTier::latest_response(std::string_view resource) {
  if (is_unused()) return nullptr;
  const std::uint64_t resource_hash = hash(resource);
  return shard_of(resource_hash).latest_response(resource_hash, resource);
}

void MemoryTier::put(Place place, const EntryPtr& entry, bool is_list, const http::Request* request) {
  if (budget_ == 0) return;
  if (is_unused()) is_used_ = true;
  const std::uint64_t resource_hash = hash(place.resource());
  shard_of(resource_hash).put(resource_hash, hash(place.text), place, entry, is_list, request, withheld_per_shard());
}

void MemoryTier::recount(std::string_view resource, const Entry& entry) {
  const std::uint64_t resource_hash = hash(resource);
  shard_of(resource_hash).recount(resource_hash, entry, withheld_per_shard());
}

std::size_t MemoryTier::withheld_per_shard() const {
  return yields_ ? body_memory::excess() / shards_.size() : 0;
}

void MemoryTier::erase(std::string_view resource) {
  const std::uint64_t resource_hash = hash(resource);
  shard_of(resource_hash).erase(resource_hash);
}

std::size_t MemoryTier::bytes() const {
  std::size_t total = 0;
  for (const auto& shard : shards_) total += shard->bytes();
  return total;
}

std::size_t MemoryTier::entries() const {
  std::size_t total = 0;
  for (const auto& shard : shards_) total += shard->entries();
  return total;
}

std::uint64_t MemoryTier::removed_bytes() const {
  std::uint64_t total = 0;
  for (const auto& shard : shards_) total += shard->removed_bytes();
  return total;
}

}  // namespace bloomgate::cache
