#pragma once

#include <string>
#include <vector>

#include "base/clock.hpp"
#include "filter/filter.hpp"
#include "postgres/dependency.hpp"

namespace bloomgate::keyset {

using FilterKind = filter::Kind;

// A set of keys. Equal specs share one filter.
struct KeySetSpec {
  postgres::Source source;
  std::vector<postgres::Source> extra_keys;  // further tables whose keys count as existing
  FilterKind filter = FilterKind::plain;
  double false_positive_rate = 0.0001;
  bool has_feed = true;
  Duration max_age_without_feed = 0s;  // an older filter proves nothing, so it is rebuilt sooner

  // A list has none, and so no filter: it only depends on tables.
  bool has_key() const { return !source.table.empty(); }
  bool operator==(const KeySetSpec&) const = default;
};

// What one route, or one named key set, needs to know of the database.
struct WatchSpec {
  KeySetSpec keys;
  std::vector<postgres::Dependency> depends_on;
  std::string where;  // narrows lookups in the main table
  std::string query;  // if set, lookups return its JSON; $1, $2... are the key's parts

  // The key's tables, then those of depends_on.
  std::vector<postgres::Source> sources() const;
  bool has_joins() const;
  bool operator==(const WatchSpec&) const = default;
};

struct RegistryOptions {
  std::string connection_string;
  std::chrono::minutes rebuild_at = 3h;  // local time of day
  Duration rebuild_spread = 10min;       // each replica picks a moment within this long after it
  WallTime (*wall_clock)() = wall_now;   // what the nightly rebuild goes by
  Duration log_retention = 30min;        // how far back a replica or a shared filter can catch up from
  double polls_per_second = 2000;
  Duration fence_timeout = 250ms;
  Duration lookup_timeout = 2s;
  std::size_t lookup_connections = 4;
  std::size_t max_queued_lookups = 50'000;
  bool share_filters = true;  // through Redis, when there is one
};

}  // namespace bloomgate::keyset
