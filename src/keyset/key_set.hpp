#pragma once

#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "base/published.hpp"
#include "keyset/build/build.hpp"
#include "keyset/follow/change_index.hpp"
#include "keyset/spec.hpp"
#include "postgres/lookup_pool.hpp"

// What the registry's threads share with readers. Views are immutable, and replaced whole.
namespace bloomgate::keyset {

class Lookups;

// The same on every replica, and never 0.
std::uint64_t id_of(const postgres::Source& source);

enum class FilterState {
  trusted,
  lagging,  // it missed changes that the log still has
  needs_load,
  blocked,  // no load can succeed yet
};

struct FilterView {
  std::shared_ptr<Build> build;  // the latest, trusted or not
  FilterState state = FilterState::blocked;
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
  LastChange purged;  // without a feed, on the wall clock
};

// A clock for stamps where there is no feed. Replicas roughly agree on it, and lifetimes cap what they do not.
std::uint64_t wall_ticks();

struct ChangeView {
  std::uint64_t lineage = 0;  // 0: changes cannot be followed
  std::shared_ptr<ChangeIndex> change_index;
  std::vector<std::shared_ptr<SourceHistory>> histories;  // one for each of the watch's sources, once there is an index
  std::string setup_fault;
};

postgres::LookupSpec lookup_spec_of(const WatchSpec& spec);

class Watch {
 public:
  Watch(const WatchSpec& spec, std::shared_ptr<KeySet> key_set, std::shared_ptr<Lookups> lookups);

  const std::shared_ptr<KeySet> key_set;
  const std::vector<postgres::Source> sources;  // the key set's, then depends_on
  const std::shared_ptr<const postgres::LookupSpec> lookup_spec;
  const std::shared_ptr<Lookups> lookups;
  Published<ChangeView> changes;
};

using Watches = std::vector<std::shared_ptr<Watch>>;

}  // namespace bloomgate::keyset
