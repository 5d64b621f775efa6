#include "gateway/request/visit.hpp"

namespace bloomgate::gateway {
namespace {

// The second fill began after the request arrived, so only Vary can make it unfit too.
constexpr int kMaxJoins = 2;

bool is_server_error(int status) {
  return status == 500 || (status >= 502 && status <= 504);  // RFC 5861 section 4
}

}  // namespace

void Visit::fill_or_join() {
  if (is_over_limit()) return;
  if (inspection_.directives.only_if_cached) {
    label(*exchange_, guard_.get(), Outcome::error);
    http::reply_error(*exchange_, 504, "not cached");
    return finish();
  }
  if (!bypasses_cache() && progress_.joins < kMaxJoins) {
    progress_.leads = worker_.shared.flights.lead_or_join(cache_key_.text, [this](const Landing& landing) {
      worker_.loop.post([this, landing] { on_joined(landing); });
    });
    if (!progress_.leads) {
      ++progress_.joins;
      return guard_->count(Event::fill_joined);
    }
  }
  stamp_ = guard_->reader.stamp();
  began_ = steady_now();
  requested_ = wall_now();
  if (guard_->route->is_served_from_postgres() || !is_known_to_exist()) return ask_postgres();
  bypasses_cache() ? leave_to_origin(bypass_reason()) : ask_origin();
}

// Another request's fill counts as a cache entry, unless it began after this request arrived.
void Visit::on_joined(const Landing& landing) {
  switch (landing.kind) {
    case Landing::Kind::entry:
      break;
    case Landing::Kind::origin_error:
      if (answer_stale()) return;
      [[fallthrough]];
    case Landing::Kind::unshareable:
      return leave_to_origin({"uncacheable"});
    case Landing::Kind::undecided:
      return leave_to_narrow_lane({"postgres_down"});
    case Landing::Kind::failed:
      if (landing.failure == http::OriginFailure::broken && progress_.joins < kMaxJoins) return fill_or_join();
      return answer_failure(landing.failure);
  }
  const cache::EntryPtr& entry = landing.entry;
  const WallTime now = wall_now();
  const bool is_up_to_date =
      landing.began >= exchange_->arrival() ||
      (progress_.proven && landing.is_settled && guard_->is_current(entry, key_) &&
       !worker_.tiers.was_invalidated(resource_, *entry) && cache::is_fresh(*entry, now, inspection_.directives));
  const bool is_response = entry->kind == cache::Entry::Kind::response;
  if (is_response && !guard_->route->is_served_from_postgres() && !cache::is_fresh(*entry, now)) {
    return leave_to_origin({"uncacheable"});  // the origin wants to see every request
  }
  if (!is_up_to_date || (is_response && !cache::vary_matches(*entry, exchange_->request()))) return fill_or_join();
  is_response ? answer_from(entry, Outcome::memory, now) : answer_absent(Outcome::null);
}

// Being wrong costs only a request to the origin.
bool Visit::is_known_to_exist() {
  if (!progress_.proven) return false;
  const auto shows_it = [this](const cache::EntryPtr& entry) {
    return guard_->is_current(entry, key_) &&
           (guard_->settings.watch.where.empty() || cache::is_fresh(*entry, requested_));
  };
  return shows_it(old_) || shows_it(worker_.tiers.find_any(resource_)) ||
         shows_it(worker_.tiers.find(existence_key(), exchange_->request()));
}

// Where requests whose answers will not be stored note that the row exists, so that they need not each ask PostgreSQL.
cache::Key Visit::existence_key() const {
  return {resource_, resource_.size()};
}

// Stage three: PostgreSQL.
void Visit::ask_postgres() {
  if (guard_->lookups_fail && !guard_->route->is_served_from_postgres()) {
    if (!std::exchange(guard_->is_retrying_lookup, true)) {
      guard_->reader.look_up(key_, [guard = guard_](const keyset::Lookup& lookup) {
        guard->is_retrying_lookup = false;
        guard->lookups_fail = lookup.result == keyset::Lookup::Result::failed;
      });
    }
    return on_postgres_down();
  }
  guard_->count(Event::postgres_lookup);
  guard_->reader.look_up(key_, [this](const keyset::Lookup& lookup) { on_lookup(lookup); });
}

void Visit::on_lookup(const keyset::Lookup& lookup) {
  using Result = keyset::Lookup::Result;
  const Route& route = *guard_->route;
  const cache::Policy& policy = route.settings.cache;
  guard_->lookups_fail = lookup.result == Result::failed;
  if (lookup.result == Result::absent) {
    const cache::EntryPtr null = cache::make_null_entry(policy, stamp_, requested_);
    worker_.tiers.put(cache_key_, null);
    // A predicate or a query can find a row again with no write, so only plain absence lasts.
    const bool is_lasting = route.has_feed() && route.settings.watch.where.empty() && !route.is_served_from_postgres();
    if (is_lasting && guard_->reader.touched_since_load(key_)) {
      worker_.tiers.put(cache_key_, cache::make_tombstone(stamp_, guard_->reader.filter_generation(), requested_));
    }
    land({Landing::Kind::entry, null});
    return answer_absent(Outcome::postgres);
  }
  if (lookup.result == Result::found) {
    if (route.is_served_from_postgres()) {
      return share(cache::make_json_entry(lookup.json, policy, stamp_, requested_), Outcome::postgres);
    }
    if (bypasses_cache() || !guard_->had_settled(key_, began_)) {
      worker_.tiers.put(existence_key(), cache::make_uncacheable_marker(stamp_, requested_));
    }
    return bypasses_cache() ? leave_to_origin(bypass_reason()) : ask_origin();
  }
  if (lookup.result == Result::failed && !route.is_served_from_postgres()) return on_postgres_down();
  land({.kind = Landing::Kind::failed, .failure = http::OriginFailure::overloaded});
  answer_failure(http::OriginFailure::overloaded);
}

// The origin decides, but the flood must not reach it.
void Visit::on_postgres_down() {
  if (guard_->reader.last_filter_lacks(key_)) {
    land({Landing::Kind::undecided});
    return leave_to_narrow_lane({"postgres_down"});
  }
  bypasses_cache() ? leave_to_origin(bypass_reason()) : ask_origin();
}

void Visit::ask_origin() {
  const http::Request& request = exchange_->request();
  progress_.revalidates = progress_.proven && guard_->is_current(old_, key_) && old_->has_validator();
  const http::Fields fields = cache::fill_fields(request, progress_.revalidates ? old_.get() : nullptr);
  // An answer that cannot be stored is streamed to this client alone.
  const auto wants_body = [this](const http::Response& response) {
    return response.status == 304 || cache::refusal_to_store(describe_fill(response)) == cache::Refusal::none;
  };
  guard_->count(Event::origin_request);
  fetch_ = std::make_unique<http::Fetch>(
      worker_.origin, worker_.shared.store.options().max_entry_bytes,
      [this](http::Fetched fetched) { on_fetched(std::move(fetched)); }, wants_body);
  fetch_->start(http::head_for_origin(request, "GET", fields, worker_.sender_of(exchange_->peer()),
                                      worker_.origin.default_host()));
}

cache::Fill Visit::describe_fill(const http::Response& response) const {
  return {exchange_->request(), response, guard_->settings.cache, stamp_, requested_, wall_now()};
}

void Visit::on_fetched(http::Fetched fetched) {
  if (fetched.failure) {
    land({.kind = Landing::Kind::failed, .failure = *fetched.failure});
    return answer_failure(*fetched.failure);
  }
  const cache::Fill fill = describe_fill(fetched.response);
  const int status = fetched.response.status;
  if (status == 304 && progress_.revalidates) return on_not_modified(fill);
  if (fetched.is_whole() && status != 304) return share(cache::make_entry(fill, fetched.body), Outcome::origin);

  if (is_server_error(status)) {
    land({Landing::Kind::origin_error});
    if (answer_stale()) return;
  } else {
    if (guard_->had_settled(key_, began_)) {
      worker_.tiers.put(cache_key_, cache::make_uncacheable_marker(stamp_, fill.responded));
    }
    land({Landing::Kind::unshareable});
  }
  // The fill asked for all of it, and a client that wants part of something large should not have to take that.
  const http::Request& request = exchange_->request();
  if (status == 200 && (request.is_head() || request.fields.has("Range") || request.fields.has("If-None-Match") ||
                        request.fields.has("If-Modified-Since"))) {
    return leave_to_origin({"uncacheable"});
  }
  http::Relay::take_over(
      std::make_unique<LabelledRelay>(worker_, *exchange_, guard_.get(), Outcome::origin, "fwd=miss; detail=origin"),
      std::move(fetched));
  finish();
}

void Visit::on_not_modified(const cache::Fill& fill) {
  const cache::Refreshed refreshed = cache::refresh(*std::exchange(old_, nullptr), fill);
  if (!refreshed.entry) return ask_origin();
  if (refreshed.refusal == cache::Refusal::none) return share(refreshed.entry, Outcome::origin);
  worker_.tiers.put(cache_key_, cache::make_uncacheable_marker(stamp_, fill.responded));
  land({Landing::Kind::unshareable});
  answer_from(refreshed.entry, Outcome::origin, fill.responded);
}

void Visit::share(const cache::EntryPtr& entry, Outcome outcome) {
  const bool is_settled = outcome == Outcome::postgres || guard_->had_settled(key_, began_);
  if (is_settled) worker_.tiers.put(cache_key_, entry);
  land({.kind = Landing::Kind::entry, .entry = entry, .is_settled = is_settled});
  answer_from(entry, outcome, wall_now());
}

void Visit::land(Landing landing) {
  // A 304 is only as good as the stamp of the entry that it confirms: a row can change while its validators do not.
  landing.began = progress_.revalidates ? Instant::min() : began_;
  if (std::exchange(progress_.leads, false)) worker_.shared.flights.land(cache_key_.text, landing);
}

}  // namespace bloomgate::gateway
