#include "gateway/routing/worker_route.hpp"

#include <utility>

#include "base/hash.hpp"
#include "cache/ignoring.hpp"
#include "cache/negotiation.hpp"
#include "postgres/key_text.hpp"

namespace bloomgate::gateway {

// Without `except`, a sibling path would pass for an absent text key. So no text is canonical then.
WorkerRoute::WorkerRoute(std::shared_ptr<Route> shared, net::Loop& loop, std::size_t worker_index)
    : route(std::move(shared)),
      settings(route->settings),
      rules(settings.except ? settings.pattern : std::string(), settings.key_characters),
      reader(route->watch, loop),
      not_founds(*route->not_founds, !settings.not_found || !settings.reveal_existence),
      strangers(route->learned->strangers.records()),
      counters((*route->counters)[worker_index]),
      table_(route->table),
      worker_index_(worker_index) {}

RouteFacts WorkerRoute::facts(bool has_origin) {
  constexpr std::uint64_t kManyFills = 8;
  constexpr std::uint64_t kTryAgainEvery = 32;
  const TableState& table = *table_.get();
  return {.is_off = route->mode.load(std::memory_order_relaxed) == Mode::off,
          .has_fault = !table.fault.empty(),
          .has_origin = has_origin,
          .is_served_by_query = !settings.watch.query.empty(),
          .rejects_odd_keys = settings.reject_odd_keys,
          .may_set_lifetimes = route->may_set_lifetimes(table),
          .policy = &settings.cache,
          .rarely_shares = unshareable_fills_ >= kManyFills && ++requests_ % kTryAgainEvery != 0};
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
  std::string normal(key);
  postgres::normalize_key(normal, key_types());
  return reader.last_filter_lacks(normal) ? keyset::Presence::absent : keyset::Presence::maybe;
}

void WorkerRoute::name_resource(std::string_view key, std::string_view target, bool may_set_lifetimes,
                                std::string& resource) const {
  resource.assign(route->definition).push_back(may_set_lifetimes ? '+' : '-');
  if (settings.watch.keys.has_key()) {
    resource += key;
    return;
  }
  // A resource has only so many variants, so 256 groups bound a list's entries in both tiers.
  const std::size_t size = resource.size();
  cache::append_kept_target(resource, target, settings.cache);
  const auto group = static_cast<char>(hash64(resource));
  resource.replace(size, std::string::npos, 1, group);
}

void WorkerRoute::note_origin_answer(const http::Request& request, const http::Response& response, std::string_view key,
                                     const cache::Stamp& stamp, std::uint64_t body_hash) {
  if (cache::accept_of(request, settings.cache) == cache::kAnyType)
    default_type = response.fields.find("Content-Type").value_or("");
  CacheAdvisor& advisor = (*route->advisors)[worker_index_];
  const std::uint64_t row = hash64(key, hash64(request.path(), hash64(request.host)));
  const Instant now = steady_now();
  const CacheAdvisor::Answer* before = advisor.previous(row);
  const bool is_comparable =
      before != nullptr && now - before->time < settings.cache.ttl && reader.is_current(before->stamp, key);
  const std::uint64_t encoding = hash64(response.fields.find("Content-Encoding").value_or(""));
  advisor.note(request, settings.cache, {row, stamp, now, encoding, body_hash}, is_comparable);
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
