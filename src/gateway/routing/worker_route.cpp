#include "gateway/routing/worker_route.hpp"

#include <utility>

#include "base/hash.hpp"

namespace bloomgate::gateway {

// Without `except`, a sibling path would pass for an absent text key. So no text is canonical then.
WorkerRoute::WorkerRoute(std::shared_ptr<Route> shared, net::Loop& loop, std::size_t worker_index)
    : route(std::move(shared)),
      settings(route->settings),
      rules(settings.except ? settings.pattern : std::string()),
      reader(route->watch, loop),
      not_founds(*route->not_founds, !settings.not_found || !settings.reveal_existence),
      strangers(route->learned->strangers.records()),
      counters((*route->counters)[worker_index]),
      table_(route->table) {}

RouteFacts WorkerRoute::facts(bool has_origin) {
  const TableState& table = *table_.get();
  return {.is_off = route->mode.load(std::memory_order_relaxed) == Mode::off,
          .has_fault = !table.fault.empty(),
          .has_origin = has_origin,
          .is_served_by_query = !settings.watch.query.empty(),
          .rejects_odd_keys = settings.reject_odd_keys,
          .may_set_lifetimes = route->may_set_lifetimes(table),
          .policy = &settings.cache};
}

KeyTypes WorkerRoute::key_types() {
  const KeyTypes types = reader.key_types();
  return types.empty() ? table_.get()->key_types : types;
}

std::vector<std::string> WorkerRoute::sample_keys() {
  std::vector<std::string> keys = reader.filter_generation() != 0 ? reader.sample_keys() : table_.get()->sample_keys;
  std::erase_if(keys, [this](const std::string& key) { return !rules.is_canonical(split_key(key), key_types()); });
  return keys;
}

keyset::Presence WorkerRoute::last_presence(std::string_view key) {
  if (reader.filter_generation() == 0) return keyset::Presence::unknown;
  return reader.last_filter_lacks(key) ? keyset::Presence::absent : keyset::Presence::maybe;
}

void WorkerRoute::name_resource(std::string_view key, std::string_view target, bool may_set_lifetimes,
                                std::string& resource) const {
  resource.assign(route->definition).push_back(may_set_lifetimes ? '+' : '-');
  // A resource has only so many variants, so 256 groups bound a list's entries in both tiers.
  settings.watch.keys.has_key() ? resource.append(key) : resource.append(1, static_cast<char>(hash64(target)));
}

bool WorkerRoute::look_up(const std::string& key, std::function<void(const keyset::Lookup&)> done) {
  const bool waits = !lookups_fail_ || !settings.watch.query.empty();
  if (!waits && std::exchange(is_retrying_lookup_, true)) return false;
  reader.look_up(key,
                 [self = shared_from_this(), done = waits ? std::move(done) : nullptr](const keyset::Lookup& lookup) {
                   self->lookups_fail_ = lookup.result == keyset::Lookup::Result::failed;
                   if (done) return done(lookup);
                   self->is_retrying_lookup_ = false;
                 });
  return waits;
}

}  // namespace bloomgate::gateway
