#include "keyset/key_set.hpp"

#include "base/hash.hpp"

namespace bloomgate::keyset {
namespace {

using Sources = std::vector<postgres::Source>;

Sources joined(Sources first, const Sources& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace

std::uint64_t id_of(const postgres::Source& source) {
  std::uint64_t id = hash64(source.table);
  for (const std::string& column : source.columns) id = hash64(column, id);
  return id | 1;
}

std::uint64_t wall_ticks() {
  return static_cast<std::uint64_t>(Duration(wall_now().time_since_epoch()).count());
}

KeySet::KeySet(KeySetSpec key_spec) : spec(std::move(key_spec)), sources(joined({spec.source}, spec.extra_keys)) {
  view.set(std::make_shared<FilterView>(
      FilterView{.state = spec.has_feed ? FilterState::blocked : FilterState::needs_load}));
  // A purge before a restart left no record, so nothing older than this is believed.
  purged.raise(wall_ticks(), LastChange::kLongAgo);
}

Watch::Watch(const WatchSpec& spec, std::shared_ptr<KeySet> keys, std::shared_ptr<Lookups> pool)
    : key_set(std::move(keys)),
      sources(joined(key_set->sources, spec.depends_on)),
      lookup_spec(std::make_shared<postgres::LookupSpec>(
          postgres::LookupSpec{spec.keys.source, spec.keys.extra_keys, spec.where, spec.query, spec.keys.has_feed})),
      lookups(std::move(pool)) {
  changes.set(std::make_shared<ChangeView>());
}

}  // namespace bloomgate::keyset
