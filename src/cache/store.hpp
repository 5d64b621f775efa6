#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "cache/coding.hpp"
#include "cache/entry.hpp"
#include "net/loop.hpp"
#include "redis/options.hpp"

namespace bloomgate::cache {

struct Usage {
  std::size_t memory_bytes = 0;  // with the tier's own overheads
  std::size_t memory_entries = 0;
  std::size_t tombstones = 0;
};

// What all threads share: the memory tier, the tombstones and Redis's health. Safe from any thread.
class Store {
 public:
  // Throws SetupError if Redis's TLS authorities cannot be read.
  Store(const StoreOptions& options, std::optional<redis::Options> redis);
  ~Store();
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;

  const StoreOptions& options() const;
  Usage usage() const;
  bool has_redis() const;
  std::string redis_problem() const;  // empty while it answers

 private:
  friend class Tiers;
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

// What Redis holds for a request. Either may be null, and both are after any fault.
struct Found {
  EntryPtr response;
  EntryPtr null;
  bool has_other_variant = false;  // for Key
};

// One loop's way into the store, which must outlive it. It returns entries whatever their age and stamp.
//
// In Redis, entries are filed under their stamp's lineage, which keeps databases apart; one without a lineage stays in
// memory. Where a call takes a `lineage`, pass the latest that was not zero.
class Tiers {
 public:
  Tiers(Store& store, net::Loop& loop);
  ~Tiers();
  Tiers(const Tiers&) = delete;
  Tiers& operator=(const Tiers&) = delete;

  // Lookups in memory. Each returns a pointer that may be null, by a reference that is valid until the next call of the
  // same function, or the end of this turn of the loop. A hot entry costs no lock and no shared write.
  const EntryPtr& find(const Key& key, const http::Request& request);  // a response or a marker, whose Vary matches
  const EntryPtr& find_null(std::string_view resource);
  const EntryPtr& find_tombstone(std::string_view resource);

  // The resource's latest response in memory, of any variant. If fresh and current, it shows that the row exists.
  EntryPtr find_any(std::string_view resource);
  // All of them, each with the text of its key.
  std::vector<std::pair<std::string, EntryPtr>> variants(std::string_view resource);

  // Returns false, and never calls back, if Redis is down or not configured. Otherwise it calls back once, later,
  // unless this is destroyed first; `request` must live until then. Vary has been matched.
  bool find_in_redis(const Key& key, const http::Request& request, std::uint64_t lineage,
                     std::function<void(Found)> done);

  // Stores an entry of any kind. Null entries and tombstones go under the key's resource, and displace its responses;
  // markers and tombstones stay out of Redis. An entry that is too large or was invalidated is dropped.
  // It replaces those that would answer `request`, the one that it was fetched for.
  void put(const Key& key, const EntryPtr& entry, const http::Request* request = nullptr);

  // The same, in memory alone: for what find_in_redis() found.
  void promote(const Key& key, const EntryPtr& entry, const http::Request* request = nullptr);

  // Settles a coding among the entry's copies, on another thread. Returns false, and never calls back, if it is settled
  // already or there is no room for the work. Otherwise it calls back once, later, unless this is destroyed first;
  // `key` and `request` must live until then. Set `updates_redis` only for an entry that was just written there or read
  // from there: an older one may have been removed by another replica.
  bool compress(const Key& key, const http::Request& request, const EntryPtr& entry, Coding coding, bool updates_redis,
                std::function<void()> done);

  // After an unsafe method succeeded (RFC 9111 section 4.4). From now on, no thread finds or stores an entry of the
  // resource whose fill began by `now`.
  void invalidate(std::string_view resource, std::uint64_t lineage, WallTime now);

  // For an entry that came from neither tier, such as the result of a joined fill. It errs, rarely, towards true.
  bool was_invalidated(std::string_view resource, const Entry& entry) const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace bloomgate::cache
