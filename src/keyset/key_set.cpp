#include "keyset/key_set.hpp"

#include <algorithm>

#include "base/hash.hpp"

namespace bloomgate::keyset {
namespace {

std::vector<postgres::Source> sources_of(const KeySetSpec& keys) {
  std::vector<postgres::Source> sources = keys.extra_keys;
  if (keys.has_key()) sources.insert(sources.begin(), keys.source);
  return sources;
}

}  // namespace

std::vector<postgres::Source> WatchSpec::sources() const {
  std::vector<postgres::Source> sources = sources_of(keys);
  for (const postgres::Dependency& dependency : depends_on) sources.push_back(dependency.source);
  return sources;
}

bool WatchSpec::has_joins() const {
  return std::ranges::any_of(depends_on, &postgres::Dependency::is_join);
}

std::uint64_t id_of(const postgres::Source& source) {
  std::uint64_t id = hash64(source.table);
  for (const std::string& column : source.columns) id = hash64(column, id);
  return id | 1;
}

std::uint64_t wall_ticks() {
  return static_cast<std::uint64_t>(Duration(wall_now().time_since_epoch()).count());
}

KeySet::KeySet(KeySetSpec key_spec) : spec(std::move(key_spec)), sources(sources_of(spec)) {
  view.set(std::make_shared<FilterView>(
      FilterView{.state = spec.has_feed ? FilterState::blocked : FilterState::needs_load}));
  // A purge before a restart left no record, so nothing older than this is believed.
  purged.raise(wall_ticks(), LastChange::kLongAgo);
}

postgres::LookupSpec lookup_spec_of(const WatchSpec& spec) {
  return {spec.keys.source, spec.keys.extra_keys, spec.where, spec.query, spec.keys.has_feed, spec.depends_on};
}

Watch::Watch(const WatchSpec& spec, std::shared_ptr<KeySet> keys, std::shared_ptr<Lookups> pool)
    : key_set(std::move(keys)),
      sources(spec.sources()),
      lookup_spec(std::make_shared<postgres::LookupSpec>(lookup_spec_of(spec))),
      lookups(std::move(pool)) {
  changes.set(std::make_shared<ChangeView>());
}

}  // namespace bloomgate::keyset
