#pragma once

#include "cache/store.hpp"
#include "gateway/routing/route.hpp"
#include "keyset/watch_reader.hpp"

namespace bloomgate::gateway {

// A key that was answered as absent, to be checked with the origin.
struct Suspect {
  std::string key;
  Audience audience;
  bool is_repeated = false;
};

// A route as one worker guards it. Nothing here is shared with another thread.
struct WorkerRoute : std::enable_shared_from_this<WorkerRoute> {
  WorkerRoute(std::shared_ptr<Route> shared, net::Loop& loop, std::size_t worker_index)
      : route(std::move(shared)),
        settings(route->settings),
        rules(settings.pattern),
        reader(route->watch, loop),
        lessons(route->lessons->book()),
        counters((*route->counters)[worker_index]) {}

  void count(Event event) { counters.traffic.count(event); }

  // What the cache calls the row.
  void name_resource(std::string_view key, std::string& resource) const {
    resource.assign(route->definition).append(key);
  }

  // The latest one known, under which Redis files entries.
  std::uint64_t lineage() {
    if (const std::uint64_t current = reader.stamp().lineage; current != 0) last_lineage = current;
    return last_lineage;
  }

  bool is_current(const cache::EntryPtr& entry, std::string_view key) {
    return entry && reader.is_current(entry->stamp, key);
  }

  // Whether the entry may be the answer, for a request that has passed the fence.
  bool can_serve(const cache::EntryPtr& entry, std::string_view key, WallTime now,
                 const cache::RequestDirectives& directives = {}) {
    return entry && entry->kind != cache::Entry::Kind::uncacheable && cache::is_fresh(*entry, now, directives) &&
           is_current(entry, key);
  }

  // Outcome::tombstone or Outcome::null, if memory holds a valid one.
  std::optional<Outcome> recall_absence(cache::Tiers& tiers, std::string_view resource, std::string_view key,
                                        WallTime now) {
    const cache::EntryPtr& tombstone = tiers.find_tombstone(resource);
    if (is_current(tombstone, key) && tombstone->filter_generation == reader.filter_generation()) {
      return Outcome::tombstone;
    }
    return can_serve(tiers.find_null(resource), key, now) ? std::optional(Outcome::null) : std::nullopt;
  }

  // Whether an origin's answer to a request sent at `asked` may be stored: a lagging origin has caught up by then.
  bool had_settled(std::string_view key, Instant asked) { return !reader.changed_since(key, asked - settings.settle); }

  const std::shared_ptr<Route> route;
  const RouteSettings& settings;
  const KeyRules rules;  // RE2 locks its caches, so each worker has its own
  keyset::WatchReader reader;
  Published<Lessons::Book>::Reader lessons;
  RouteCounters& counters;
  std::uint64_t last_lineage = 0;

  // While lookups fail, requests do not wait for them, and one at a time goes on trying.
  bool lookups_fail = false;
  bool is_retrying_lookup = false;

  std::optional<Suspect> suspect;
  std::array<std::uint32_t, 1024> rejected{};  // hashes of recent keys, to notice repeats
  RecentSet audited{256, 1min};
};

}  // namespace bloomgate::gateway
