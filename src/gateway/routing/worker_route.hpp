#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>

#include "gateway/routing/keys.hpp"
#include "gateway/routing/route.hpp"
#include "keyset/watch_reader.hpp"

namespace bloomgate::gateway {

// A key that was answered as absent, to be checked with the origin.
struct RejectedKey {
  std::string key;
  ClientProfile profile;
  bool is_repeated = false;
};

// A route as one worker sees it. Nothing here is shared with another thread.
struct WorkerRoute : std::enable_shared_from_this<WorkerRoute> {
  WorkerRoute(std::shared_ptr<Route> shared, net::Loop& loop, std::size_t worker_index);

  void count(Event event) { counters.traffic.count(event); }

  RouteFacts facts(bool has_origin);

  // Empty until the table has been seen.
  KeyTypes key_types();
  // Canonical keys that existed lately.
  std::vector<std::string> sample_keys();
  // What the latest filter says, trusted or not. It proves nothing.
  keyset::Presence last_presence(std::string_view key);

  // What the cache calls the row, or the group of a list's queries. A route that may no longer set lifetimes uses other
  // names, and so no longer finds what it stored while it could.
  void name_resource(std::string_view key, std::string_view target, bool may_set_lifetimes,
                     std::string& resource) const;

  // The latest one known, under which Redis files entries.
  std::uint64_t lineage() {
    if (const std::uint64_t current = reader.stamp().lineage; current != 0) last_lineage_ = current;
    return last_lineage_;
  }

  bool is_current(const cache::EntryPtr& entry, std::string_view key) {
    return entry && reader.is_current(entry->stamp, key);
  }

  // Whether an origin's answer to a request sent at `asked` may be stored: a lagging origin has caught up by then.
  bool has_settled(std::string_view key, std::string_view read_set, Instant asked) {
    return !reader.changed_since(key, asked - settings.settle, read_set);
  }

  // While lookups fail and the origin can answer, requests do not wait for them: this returns false and never calls
  // back, and one lookup at a time goes on trying.
  bool look_up(const std::string& key, std::function<void(const keyset::Lookup&)> done);

  void note_fill(bool was_shareable) { unshareable_fills_ = was_shareable ? 0 : unshareable_fills_ + 1; }

  // For each 200 that the origin gives. `stamp` was taken before it was asked.
  void note_origin_answer(const http::Request& request, const http::Response& response, std::string_view key,
                          const cache::Stamp& stamp, std::uint64_t body_hash);

  const std::shared_ptr<Route> route;
  const RouteSettings& settings;
  const KeyRules rules;  // RE2 locks its caches, so each worker has its own
  keyset::WatchReader reader;
  NotFoundCache::Reader not_founds;
  Published<ProbeCache::Records>::Reader strangers;
  RouteCounters& counters;

  std::string default_type;       // what Accept: */* last got
  RecentSet refreshed{1024, 1s};  // cache keys that are being fetched in the background

  // For the audits.
  std::optional<RejectedKey> key_to_audit;
  std::array<std::uint32_t, 1024> rejected{};  // hashes of recent keys, to notice repeats
  RecentSet audited{256, 1min};
  bool had_hit = false;
  bool wants_hit_to_audit = false;

 private:
  Published<TableState>::Reader table_;
  std::size_t worker_index_;
  std::uint64_t last_lineage_ = 0;
  std::uint64_t unshareable_fills_ = 0;  // in a row
  std::uint64_t requests_ = 0;
  bool lookups_fail_ = false;
  bool is_retrying_lookup_ = false;
};

}  // namespace bloomgate::gateway
