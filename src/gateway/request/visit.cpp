#include "gateway/request/visit.hpp"

#include "gateway/not_found/audit.hpp"
#include "gateway/not_found/learner.hpp"

namespace bloomgate::gateway {
namespace {

// First for the site, then for the variant.
constexpr int kMaxWaitsForLesson = 2;

std::string_view cache_status_of(Outcome outcome) {
  static const auto fields = [] {
    std::array<std::string, kOutcomeNames.size()> all;
    for (std::size_t i = 0; i < all.size(); ++i) {
      const bool is_miss =
          i == static_cast<std::size_t>(Outcome::postgres) || i == static_cast<std::size_t>(Outcome::origin);
      all[i].append("Cache-Status: bloomgate; ").append(is_miss ? "fwd=miss" : "hit");
      all[i].append("; detail=").append(kOutcomeNames[i]).append("\r\n");
    }
    return all;
  }();
  return fields[static_cast<std::size_t>(outcome)];
}

}  // namespace

void Visit::start(http::Exchange& exchange, const Match& match) {
  exchange_ = &exchange;
  guard_ = match.guard->shared_from_this();
  progress_ = {};
  if (match.kind != Match::Kind::keyed) return handle_unprovable(match);
  join_key(match.parts, key_);
  if (!worker_.needs_fence(*guard_, exchange.arrival())) return on_fence(true);
  guard_->reader.prefetch(key_);
  worker_.fence.wait(*this, exchange.arrival());
}

// Without a canonical key, only the origin knows which row is meant.
void Visit::handle_unprovable(const Match& match) {
  const bool is_odd = match.kind == Match::Kind::odd;
  if (match.kind == Match::Kind::untyped) {
    if (guard_->route->is_served_from_postgres()) return answer_failure(http::OriginFailure::overloaded);
    return leave_to_origin({"loading"});
  }
  if ((is_odd && guard_->settings.reject_odd_keys) || !worker_.has_origin()) {
    key_ = harmless_key(match.parts);
    return answer_absent(Outcome::odd_key);
  }
  const Reason reason{is_odd ? "odd_key" : "near_miss"};
  const bool is_plausible = !guard_->reader.last_filter_lacks(likely_key(match.parts, guard_->reader.key_types()));
  is_plausible ? leave_to_origin(reason) : leave_to_narrow_lane(reason);
}

// Stage one: the filter.
void Visit::on_fence(bool proven) {
  progress_.proven = proven;
  if (proven && guard_->reader.presence(key_, exchange_->arrival()) == keyset::Presence::absent) {
    return answer_absent(Outcome::filter);
  }
  guard_->count(Event::past_filter);
  guard_->name_resource(key_, resource_);
  if (guard_->route->is_served_from_postgres()) {  // nothing but the key shapes the answer
    inspection_ = {};
    cache_key_.text = resource_;
    cache_key_.resource_size = resource_.size();
  } else {
    inspection_ = cache::inspect(exchange_->request(), worker_.sender_of(exchange_->peer()), guard_->settings.cache,
                                 resource_, cache_key_);
  }
  check_memory();
}

// Stage two: the cache. Unless the fence was passed, an entry is at best something to cover an error with.
void Visit::check_memory() {
  const WallTime now = wall_now();
  if (!bypasses_cache()) {
    const cache::EntryPtr& entry = worker_.tiers.find(cache_key_, exchange_->request());
    if (progress_.proven && guard_->can_serve(entry, key_, now, inspection_.directives)) {
      return answer_from(entry, Outcome::memory, now);
    }
    if (entry && entry->kind == cache::Entry::Kind::response) {
      old_ = entry;
    } else if (progress_.proven && guard_->is_current(entry, key_) && cache::is_fresh(*entry, now) &&
               !inspection_.directives.only_if_cached) {
      return leave_to_origin({"uncacheable"});
    }
  }
  if (progress_.proven) {
    if (const auto outcome = guard_->recall_absence(worker_.tiers, resource_, key_, now))
      return answer_absent(*outcome);
  }
  check_redis();
}

void Visit::check_redis() {
  const bool can_help = progress_.proven || guard_->settings.cache.stale_if_error > Duration::zero();
  if (!bypasses_cache() && can_help &&
      worker_.tiers.find_in_redis(cache_key_, exchange_->request(), guard_->lineage(),
                                  [this](const cache::Found& found) { on_redis(found); })) {
    return guard_->count(Event::redis_read);
  }
  fill_or_join();
}

void Visit::on_redis(const cache::Found& found) {
  const WallTime now = wall_now();
  if (progress_.proven) {
    if (guard_->can_serve(found.response, key_, now, inspection_.directives)) {
      worker_.tiers.promote(cache_key_, found.response);
      return answer_from(found.response, Outcome::redis, now);
    }
    if (guard_->can_serve(found.null, key_, now)) {
      worker_.tiers.promote(cache_key_, found.null);
      return answer_absent(Outcome::null);
    }
    // A fill may have landed while Redis was being asked.
    const cache::EntryPtr& entry = worker_.tiers.find(cache_key_, exchange_->request());
    if (guard_->can_serve(entry, key_, now, inspection_.directives)) return answer_from(entry, Outcome::memory, now);
  }
  if (found.response && (!old_ || old_->requested < found.response->requested)) old_ = found.response;
  fill_or_join();
}

// The row does not exist. That is the answer only where the origin is known to say so too, and in which words.
void Visit::answer_absent(Outcome outcome) {
  if (is_over_limit()) return;
  const NotFound* answer = guard_->route->own_not_found ? &*guard_->route->own_not_found : nullptr;
  if (!guard_->route->is_served_from_postgres()) {
    const Lessons::Book& book = *guard_->lessons.get();
    if (book.exceptions.contains(key_)) return leave_to_origin({"exception"});
    if (book.has_many_exceptions()) return leave_to_narrow_lane({"exception"});
    Audience& audience = worker_.audience;
    audience.assign(exchange_->request(), worker_.sender_of(exchange_->peer()));
    if (answer == nullptr) answer = recall_not_found(worker_, *guard_, book, audience, key_, exchange_->arrival());
    if (answer == nullptr && progress_.waits_for_lesson++ < kMaxWaitsForLesson) {
      const auto look_again = [this, outcome] { worker_.loop.post([this, outcome] { answer_absent(outcome); }); };
      if (learn_not_found(worker_, *guard_, book, audience, key_, look_again)) return;
    }
    if (answer == nullptr) answer = nearest_not_found(book, audience);
    if (answer == nullptr) return leave_to_narrow_lane({"unlearned"});
    if (outcome != Outcome::odd_key) note_rejection(*guard_, key_, audience, exchange_->arrival());
  }
  label(*exchange_, guard_.get(), outcome);
  answer->send(*exchange_, key_, worker_.settings().debug_headers ? cache_status_of(outcome) : "");
  finish();
}

void Visit::answer_from(const cache::EntryPtr& entry, Outcome outcome, WallTime now) {
  const bool tells = entry->status != guard_->route->absent_status() || worker_.settings().debug_headers;
  const bool is_first_hand = outcome == Outcome::origin || outcome == Outcome::postgres;
  label(*exchange_, guard_.get(), outcome);
  cache::send(entry, *exchange_, tells ? cache_status_of(outcome) : "", now,
              is_first_hand ? cache::Provenance::first_hand : cache::Provenance::stored);
  finish();
}

void Visit::answer_failure(http::OriginFailure failure) {
  if (answer_stale()) return;
  reply_failure(*exchange_, guard_.get(), failure);
  finish();
}

// The origin's stale-if-error covers an entry that has merely expired. Only the route's own option covers one that
// cannot be checked, and nothing covers one whose row is known to have changed.
bool Visit::answer_stale() {
  if (!old_ || old_->status >= 400) return false;
  const cache::Policy& policy = guard_->settings.cache;
  const bool is_checkable = progress_.proven && guard_->reader.stamp().lineage != 0;
  const bool is_allowed = is_checkable ? guard_->is_current(old_, key_) : policy.stale_if_error > Duration::zero();
  const WallTime now = wall_now();
  if (!is_allowed || !cache::may_replace_error(*old_, policy, now)) return false;
  answer_from(std::exchange(old_, nullptr), Outcome::stale, now);
  return true;
}

void Visit::leave_to_origin(Reason reason) {
  if (is_over_limit()) return;
  bypass(worker_, *exchange_, *guard_, reason);
  finish();
}

void Visit::leave_to_narrow_lane(Reason reason) {
  if (is_over_limit()) return;
  take_narrow_lane(worker_, *exchange_, *guard_, reason);
  finish();
}

// If so, the visit is over.
bool Visit::is_over_limit() {
  if (std::exchange(progress_.charged, true) || !worker_.limit_miss(*exchange_, *guard_)) return false;
  finish();
  return true;
}

void Visit::finish() {
  fetch_.reset();
  old_.reset();
  guard_.reset();
  worker_.give_back(*this);
}

}  // namespace bloomgate::gateway
