#include "gateway/request/decision.hpp"

// Read it from the end: decide() leads to the three stages, and they to the ways in which a request can end.
namespace bloomgate::gateway {
namespace {

using cache::Entry;
using http::OriginFailure;
using keyset::Presence;

// Nothing: the request goes on to the next stage.
using Maybe = std::optional<Decision>;

Decision forward(Outcome way, Reason reason) {
  return {Step::forward, way, reason};
}

Decision send(const cache::EntryPtr* entry, Outcome outcome, Reason reason) {
  return {.step = Step::send_entry, .outcome = outcome, .reason = reason, .entry = entry};
}

const Entry* entry_of(const std::optional<Candidate>& candidate) {
  return candidate && candidate->entry != nullptr ? candidate->entry->get() : nullptr;
}

bool is_response(const Entry* entry) {
  return entry != nullptr && entry->kind == Entry::Kind::response;
}

bool bypasses_cache(const Facts& facts) {
  return facts.headers->bypass != cache::Bypass::none;
}

// If a fill's answer cannot be shared, a request that it trimmed has to be sent again whole. Where that is the rule,
// such requests are sent whole at once.
bool skips_fill(const Facts& facts) {
  return bypasses_cache(facts) || (facts.headers->is_trimmed && facts.route.rarely_shares);
}

// Not good enough to serve, but perhaps to revalidate or to stand in for an error.
Candidate old_response(const Facts& facts) {
  const Entry* memory = entry_of(facts.memory);
  const Entry* redis = entry_of(facts.redis);
  if (is_response(redis) && (!is_response(memory) || memory->requested < redis->requested)) return *facts.redis;
  return is_response(memory) ? *facts.memory : Candidate{};
}

// The row does not exist. That is the answer only where the origin is known to say so too, and in which words.
Decision absent(const Facts& facts, Outcome outcome, Reason reason) {
  if (facts.route.is_served_by_query) return {Step::send_not_found, outcome, reason};
  if (!facts.not_found) return {Step::recall_not_found, outcome, reason};
  const bool may_wait = facts.probes_awaited < kMaxProbeWaits;
  switch (*facts.not_found) {
    case NotFoundState::known:
      return {Step::send_not_found, outcome, reason};
    case NotFoundState::known_for_site:
      return {may_wait ? Step::learn_not_found : Step::send_not_found, outcome, reason};
    case NotFoundState::unknown:
      if (may_wait) return {Step::learn_not_found, outcome, reason};
      break;
    case NotFoundState::refused:
      break;
    case NotFoundState::exception:
      return forward(Outcome::bypass, Reason::exception);
    case NotFoundState::many_exceptions:
      return forward(Outcome::narrow, Reason::exception);
  }
  return forward(Outcome::narrow, Reason::unlearned);
}

// The origin's stale-if-error covers an entry that has merely expired. Only the route's own option covers one that
// cannot be checked, and nothing covers one whose rows are known to have changed.
Maybe stale(const Facts& facts, Reason reason, WallTime now) {
  const Candidate old = old_response(facts);
  const cache::Policy& policy = *facts.route.policy;
  if (!old.is_current || !(*facts.is_proven || policy.stale_if_error > 0s)) return std::nullopt;
  if (!cache::may_replace_error(**old.entry, policy, now)) return std::nullopt;
  return send(old.entry, Outcome::stale, reason);
}

Decision failed(const Facts& facts, Reason reason, OriginFailure failure, WallTime now) {
  const Outcome outcome = failure == OriginFailure::overloaded ? Outcome::shed : Outcome::error;
  Decision decision = stale(facts, reason, now).value_or(Decision{Step::send_error, outcome, reason});
  decision.failure = failure;
  return decision;
}

// The origin must answer. What the latest filter holds is no flood; the rest takes the narrow lane.
Decision by_last_filter(const Facts& facts, Decision if_held, Reason reason) {
  if (!facts.last_filter) return {Step::ask_last_filter};
  return *facts.last_filter == Presence::maybe ? if_held : forward(Outcome::narrow, reason);
}

// All but a GET or HEAD with a canonical key, or of a list.
Maybe unguarded(const Facts& facts) {
  const RouteFacts& route = facts.route;
  if (route.is_off) return forward(Outcome::proxied, Reason::switched_off);
  if (facts.key == KeyForm::excepted) return forward(Outcome::proxied, Reason::excepted);
  if (route.has_fault && !route.is_served_by_query) return forward(Outcome::proxied, Reason::route_fault);
  if (!facts.is_read || facts.key == KeyForm::sub_path) {
    const Decision proxy = forward(Outcome::proxied, Reason::not_guarded);
    return facts.key == KeyForm::list || !route.has_origin ? proxy : by_last_filter(facts, proxy, Reason::absent_key);
  }
  if (facts.has_login && !route.is_served_by_query) return forward(Outcome::bypass, Reason::login);
  if (facts.key == KeyForm::canonical || facts.key == KeyForm::list) return std::nullopt;
  if (facts.key == KeyForm::untyped) {
    if (!route.is_served_by_query) return forward(Outcome::narrow, Reason::loading);
    return Decision{Step::send_error, Outcome::shed, Reason::loading, OriginFailure::overloaded};
  }
  const Reason reason = facts.key == KeyForm::odd ? Reason::odd_key : Reason::near_miss;
  if ((facts.key == KeyForm::odd && route.rejects_odd_keys) || !route.has_origin) {
    return absent(facts, Outcome::odd_key, reason);
  }
  return by_last_filter(facts, forward(Outcome::bypass, reason), reason);
}

// Stage one.
Maybe from_filter(const Facts& facts) {
  if (!*facts.is_proven || facts.key == KeyForm::list) return std::nullopt;
  if (!facts.presence) return Decision{Step::ask_filter};
  if (*facts.presence != Presence::absent) return std::nullopt;
  return absent(facts, Outcome::filter, Reason::filter_lacks_key);
}

// Stage two. Unless the fence was passed, an entry is at best something to cover an error with.
Maybe from_cache(const Facts& facts, WallTime now) {
  if (!facts.headers) return Decision{facts.route.is_served_by_query ? Step::key_by_row : Step::key_by_request};
  const cache::RequestDirectives& directives = facts.headers->directives;
  const bool is_proven = *facts.is_proven;
  const auto is_valid = [&](const std::optional<Candidate>& found) {
    return is_proven && found && found->is_current && cache::is_fresh(**found->entry, now, directives);
  };

  if (!bypasses_cache(facts) && !facts.memory) return Decision{Step::read_memory};
  if (is_valid(facts.memory)) {
    if (is_response(entry_of(facts.memory))) return send(facts.memory->entry, Outcome::memory, Reason::in_memory);
    if (!directives.only_if_cached) return forward(Outcome::bypass, Reason::uncacheable);
  }
  if (is_valid(facts.redis)) return send(facts.redis->entry, Outcome::redis, Reason::in_redis);
  if (is_proven && facts.key != KeyForm::list) {
    if (!facts.absence) return Decision{Step::read_null_entries};
    if (now < facts.absence->until) return absent(facts, facts.absence->outcome, Reason::remembered_absent);
  }
  const bool redis_can_help = !bypasses_cache(facts) && (is_proven || facts.route.policy->stale_if_error > 0s);
  if (redis_can_help && !facts.redis) return Decision{Step::read_redis};
  const Candidate old = old_response(facts);
  if (is_proven && old.is_current && facts.has_client &&
      cache::may_serve_while_revalidating(**old.entry, now, directives)) {
    return send(old.entry, facts.redis && old.entry == facts.redis->entry ? Outcome::redis : Outcome::memory,
                Reason::revalidating);
  }
  return std::nullopt;
}

// Another request's fill counts as a cache entry, unless it began after this request arrived.
Maybe from_joined_fill(const Facts& facts, WallTime now) {
  const JoinedFill& joined = *facts.joined;
  switch (joined.end) {
    case FillEnd::abandoned:
      return std::nullopt;
    case FillEnd::unshareable:
      return forward(Outcome::bypass, Reason::uncacheable);
    case FillEnd::origin_error:
      return stale(facts, Reason::origin_failed, now).value_or(forward(Outcome::bypass, Reason::uncacheable));
    case FillEnd::undecided:
      return forward(Outcome::narrow, Reason::postgres_down);
    case FillEnd::failed:
      if (joined.failure == OriginFailure::broken && facts.joins < kMaxJoins) return std::nullopt;
      return failed(facts, Reason::origin_failed, joined.failure, now);
    case FillEnd::entry:
      break;
  }
  const Entry* entry = entry_of(joined.result);
  if (entry == nullptr) return std::nullopt;
  if (is_response(entry) && !facts.route.is_served_by_query && !cache::is_fresh(*entry, now)) {
    return forward(Outcome::bypass, Reason::uncacheable);  // the origin wants to see every request
  }
  const bool is_valid =
      *facts.is_proven && joined.result.is_current && cache::is_fresh(*entry, now, facts.headers->directives);
  if (!is_valid && !joined.began_after) return std::nullopt;
  return is_response(entry) ? send(joined.result.entry, Outcome::memory, Reason::joined_fill)
                            : absent(facts, Outcome::null, Reason::remembered_absent);
}

// An answer is stored if the origin gave it a lifetime. The route's own lifetime applies only if the route knows which
// rows the answer reads, and the origin gives a stranger the same page.
Decision from_origin(const Facts& facts, WallTime now) {
  if (skips_fill(facts)) return forward(Outcome::bypass, bypasses_cache(facts) ? Reason::headers : Reason::uncacheable);
  if (!facts.origin) return {.step = Step::ask_origin, .entry = *facts.is_proven ? old_response(facts).entry : nullptr};
  const OriginAnswer& answer = *facts.origin;
  if (answer.kind == OriginAnswer::Kind::failed) return failed(facts, Reason::origin_failed, answer.failure, now);
  if (answer.kind == OriginAnswer::Kind::server_error) {
    return stale(facts, Reason::origin_failed, now)
        .value_or(Decision{Step::send_fetched, Outcome::origin, Reason::origin_failed});
  }
  bool may_store =
      answer.kind == OriginAnswer::Kind::storable && (answer.has_lifetime || facts.route.may_set_lifetimes);
  if (may_store && !answer.has_lifetime && answer.is_for_strangers) {
    if (!facts.serves_strangers) return {Step::probe_as_stranger};
    may_store = *facts.serves_strangers;
  }
  if (!facts.has_kept_answer) return {may_store ? Step::store_answer : Step::note_uncacheable};
  if (!may_store && (facts.headers->is_trimmed || answer.is_too_much))
    return forward(Outcome::bypass, Reason::uncacheable);
  return answer.is_in_memory ? send(facts.filled, Outcome::origin, Reason::filled)
                             : Decision{Step::send_fetched, Outcome::origin, Reason::filled};
}

// Stage three: PostgreSQL, then the origin. Requests for one entry share a fill.
Decision from_fill(const Facts& facts, WallTime now) {
  if (!facts.has_begun_fill) {
    if (facts.headers->directives.only_if_cached) return {Step::send_error, Outcome::error, Reason::not_cached};
    if (const Maybe decision = facts.joined ? from_joined_fill(facts, now) : std::nullopt) return *decision;
    if (!skips_fill(facts) && !facts.leads_fill && facts.joins < kMaxJoins) return {Step::join_fill};
    return {Step::begin_fill};
  }
  if (facts.key == KeyForm::list) return from_origin(facts, now);
  if (!facts.row) {
    // A current entry shows that the row exists, which saves the lookup unless the row itself is the answer.
    const bool may_recall = *facts.is_proven && !facts.route.is_served_by_query && !facts.has_recalled_row;
    return {.step = may_recall ? Step::recall_row : Step::ask_postgres, .entry = old_response(facts).entry};
  }
  switch (*facts.row) {
    case RowState::absent:
      if (!facts.has_noted_row) return {Step::store_absence};
      return absent(facts, Outcome::postgres, Reason::lookup_found_none);
    case RowState::exists:
      if (!facts.has_noted_row) return {facts.route.is_served_by_query ? Step::store_row : Step::note_existence};
      if (facts.route.is_served_by_query) return send(facts.filled, Outcome::postgres, Reason::filled);
      return from_origin(facts, now);
    case RowState::unknown:
      if (!facts.route.is_served_by_query) return by_last_filter(facts, from_origin(facts, now), Reason::postgres_down);
      break;
    case RowState::overloaded:
      break;
  }
  return failed(facts, Reason::postgres_down, OriginFailure::overloaded, now);
}

Decision next_step(const Facts& facts, WallTime now) {
  if (const Maybe decision = unguarded(facts)) return *decision;
  if (!facts.is_proven) return {Step::wait_at_fence};
  // Once a fill has begun, only its own results count.
  if (facts.has_begun_fill) return from_fill(facts, now);
  if (const Maybe decision = from_filter(facts)) return *decision;
  if (const Maybe decision = from_cache(facts, now)) return *decision;
  return from_fill(facts, now);
}

// Whether the request has turned out to be for a key that is absent or not cached.
bool is_miss(const Decision& decision) {
  const bool is_free = decision.step == Step::send_entry || decision.outcome == Outcome::proxied;
  return decision.step >= Step::ask_postgres && !is_free;
}

}  // namespace

Decision decide(const Facts& facts, WallTime now) {
  if (facts.rate_limit == RateLimit::exceeded) return {Step::send_error, Outcome::limited, Reason::rate_limit};
  Decision decision = next_step(facts, now);
  // A redirect may have to pass on the parameters that its entry was fetched without.
  if (decision.step == Step::send_entry && facts.headers->has_ignored_params && (*decision.entry)->status / 100 == 3) {
    decision = forward(Outcome::bypass, Reason::uncacheable);
  }
  return facts.rate_limit == RateLimit::not_charged_yet && is_miss(decision) ? Decision{Step::charge_client} : decision;
}

}  // namespace bloomgate::gateway
