#pragma once

#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "base/published.hpp"
#include "keyset/build.hpp"
#include "keyset/ledger.hpp"
#include "keyset/spec.hpp"
#include "postgres/lookup_pool.hpp"

// What the registry's threads share with witnesses. Views are immutable, and replaced whole.
namespace bloomgate::keyset {

class Lookups;

// The same on every replica, and never 0.
std::uint64_t id_of(const postgres::Source& source);

// What stands between a key set and a filter that can be trusted.
enum class Need {
  nothing,
  catch_up,  // its filter missed changes that the log still has
  load,
  patience,  // no load can succeed yet
};

struct FilterView {
  std::shared_ptr<Build> build;  // the latest, trusted or not
  Need need = Need::patience;
  std::string why;
  std::vector<postgres::KeyType> key_types;
};

struct KeySet {
  explicit KeySet(KeySetSpec spec);

  const std::string& name() const { return spec.source.table; }

  const KeySetSpec spec;
  const std::vector<postgres::Source> sources;  // the main table, then extra_keys
  Published<FilterView> view;
  std::stop_source retired;
  Mark purged;  // without a feed, on the wall clock
};

// A clock for stamps where there is no feed. Replicas roughly agree on it, and lifetimes cap what they do not.
std::uint64_t wall_ticks();

struct HistoryView {
  std::uint64_t lineage = 0;  // 0: changes cannot be followed
  std::shared_ptr<Ledger> ledger;
  std::vector<std::shared_ptr<Trail>> trails;  // one for each of the watch's sources, once there is a ledger
  std::string setup_fault;
};

class Watch {
 public:
  Watch(const WatchSpec& spec, std::shared_ptr<KeySet> key_set, std::shared_ptr<Lookups> lookups);

  const std::shared_ptr<KeySet> key_set;
  const std::vector<postgres::Source> sources;  // the key set's, then depends_on
  const std::shared_ptr<const postgres::LookupSpec> lookup_spec;
  const std::shared_ptr<Lookups> lookups;
  Published<HistoryView> history;
};

using Watches = std::vector<std::shared_ptr<Watch>>;

}  // namespace bloomgate::keyset
