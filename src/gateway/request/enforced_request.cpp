#include "gateway/request/enforced_request.hpp"

#include <array>

#include "cache/compressed_copies.hpp"
#include "cache/send.hpp"
#include "gateway/lane/lane_relay.hpp"
#include "gateway/not_found/absence_audit.hpp"
#include "gateway/probes/hit_audit.hpp"
#include "gateway/request/background_refresh.hpp"
#include "gateway/upstream/forward.hpp"

namespace bloomgate::gateway {
namespace {

bool is_first_hand(Outcome outcome) {
  return outcome == Outcome::postgres || outcome == Outcome::origin;
}

std::string_view cache_status_of(Outcome outcome) {
  static const auto fields = [] {
    std::array<std::string, kOutcomeNames.size()> all;
    for (std::size_t i = 0; i < all.size(); ++i) {
      all[i].append("Cache-Status: bloomgate; ").append(is_first_hand(static_cast<Outcome>(i)) ? "fwd=miss" : "hit");
      all[i].append("; detail=").append(kOutcomeNames[i]).append("\r\n");
    }
    return all;
  }();
  return fields[static_cast<std::size_t>(outcome)];
}

// What those who joined a fill are told, if it ends with nothing stored.
FillResult result_of(const Decision& decision, const Facts& facts) {
  if (facts.origin && facts.origin->kind == OriginAnswer::Kind::server_error) return {FillEnd::origin_error};
  if (decision.outcome == Outcome::narrow) return {FillEnd::undecided};
  const bool has_failed = decision.reason == Reason::origin_failed || decision.reason == Reason::postgres_down;
  return {.end = has_failed ? FillEnd::failed : FillEnd::abandoned, .failure = decision.failure};
}

}  // namespace

void EnforcedRequest::start(http::Exchange& exchange, const Match& match, Sender sender) {
  exchange_ = &exchange;
  begin(match, exchange.request(), exchange.peer(), exchange.arrival());
  facts_.has_login = http::has_login(exchange);
  facts_.has_client = sender == Sender::client;
  if (worker_.limits_misses() && facts_.has_client) facts_.rate_limit = RateLimit::not_charged_yet;
  run();
}

RequestDriver::Progress EnforcedRequest::act(const Decision& decision) {
  switch (decision.step) {
    case Step::charge_client:
      retry_after_ = worker_.charge(*exchange_);
      facts_.rate_limit = retry_after_ > 0s ? RateLimit::exceeded : RateLimit::passed;
      break;
    case Step::join_fill:
      return join_fill();
    case Step::begin_fill:
      begin_fill();
      break;
    case Step::store_absence:
      store_absence();
      break;
    case Step::store_row:
      store_row();
      break;
    case Step::note_existence:
      note_existence();
      break;
    case Step::ask_origin:
      return ask_origin(decision.entry);
    case Step::probe_as_stranger:
      return probe_as_stranger();
    case Step::store_answer:
      store_answer();
      break;
    case Step::note_uncacheable:
      note_uncacheable();
      break;
    case Step::learn_not_found:
      return learn_not_found();
    default:
      std::terminate();  // RequestDriver takes the others
  }
  return Progress::done;
}

void EnforcedRequest::answer(const Decision& decision) {
  if (permit_) finish_fill(result_of(decision, facts_));
  switch (decision.step) {
    case Step::send_not_found:
      send_not_found(decision);
      break;
    case Step::send_entry:
      if (send_entry(decision) == Progress::waiting) return;
      break;
    case Step::send_fetched:
      relay_fetched(worker_, *exchange_, *route_, std::move(*fetched_));
      break;
    case Step::forward:
      forward(decision);
      break;
    case Step::send_error:
      send_error(decision);
      break;
    default:
      std::terminate();  // it is no answer
  }
  release();
}

void EnforcedRequest::release() {
  if (facts_.has_begun_fill || facts_.joins > 0) {
    is_fill_stored_ = false;
    fetch_.reset();
    fetched_.reset();
    joined_entry_ = revalidated_ = nullptr;
  }
  end();
  worker_.give_back(*this);
}

void EnforcedRequest::send_not_found(const Decision& decision) {
  if (decision.outcome == Outcome::odd_key) {
    written_key_ = harmless_key(split_key(key_));
  } else if (facts_.not_found) {
    note_rejection(*route_, key_, profile_, arrival_);
  }
  label(*exchange_, route_.get(), decision.outcome);
  not_found().send(*exchange_, written_key_, worker_.settings().debug_headers ? cache_status_of(decision.outcome) : "");
}

RequestDriver::Progress EnforcedRequest::send_entry(const Decision& decision) {
  const cache::EntryPtr& entry = *decision.entry;
  if (decision.reason == Reason::in_redis) worker_.tiers.promote(cache_key_, entry, request_);
  if (decision.reason == Reason::revalidating && !route_->refreshed.contains(cache_key_.text, arrival_)) {
    route_->refreshed.add(cache_key_.text, arrival_);
    refresh_in_background(worker_, *request_, *peer_);
  }
  if (decision.reason == Reason::in_memory || decision.reason == Reason::in_redis) {
    route_->had_hit = true;
    if (route_->wants_hit_to_audit) audit_hit(worker_, *route_, {*request_, *peer_, key_, entry});
  }
  if (entry->copies) return send_compressed(decision);
  send_as(entry, decision.outcome);
  return Progress::done;
}

// The first clients that want a coding wait for it. If there is no room for that work, they get the entry as it is.
RequestDriver::Progress EnforcedRequest::send_compressed(const Decision& decision) {
  const cache::EntryPtr& entry = *decision.entry;
  const bool is_from_fill = decision.reason == Reason::filled || decision.reason == Reason::joined_fill;
  const auto coding = is_from_fill && !is_fill_stored_ ? std::nullopt : cache::coding_for(*entry, request_->fields);
  const auto send_best = [this, coding, outcome = decision.outcome](const cache::EntryPtr& plain) {
    send_as(coding && plain->copies->find(*coding) ? plain->copies->find(*coding) : plain, outcome);
  };
  if (coding && !entry->copies->is_settled(*coding)) {
    const auto resume = [this, send_best, held = entry] {
      send_best(held);
      release();
    };
    const bool updates_redis = is_from_fill || decision.reason == Reason::in_redis;
    if (worker_.tiers.compress(cache_key_, *request_, entry, *coding, updates_redis, resume)) return Progress::waiting;
  }
  send_best(entry);
  return Progress::done;
}

void EnforcedRequest::send_as(const cache::EntryPtr& entry, Outcome outcome) {
  const bool tells = entry->status != route_->route->absent_status() || worker_.settings().debug_headers;
  label(*exchange_, route_.get(), outcome);
  cache::send(entry, *exchange_, tells ? cache_status_of(outcome) : "", now_,
              is_first_hand(outcome) ? cache::Provenance::first_hand : cache::Provenance::stored);
}

void EnforcedRequest::forward(const Decision& decision) {
  if (decision.reason == Reason::headers) {
    return bypass_and_compare(worker_, *exchange_, *route_, cause_of(decision), key_, std::move(stamp_));
  }
  if (decision.outcome == Outcome::bypass) return bypass(worker_, *exchange_, *route_, cause_of(decision));
  if (decision.outcome == Outcome::narrow)
    return take_narrow_lane(worker_, *exchange_, *route_, key_, cause_of(decision));
  proxy(worker_, *exchange_, facts_.key == KeyForm::sub_path ? nullptr : route_.get());
}

void EnforcedRequest::send_error(const Decision& decision) {
  if (decision.reason == Reason::rate_limit) return reply_limited(*exchange_, route_.get(), retry_after_);
  if (decision.reason != Reason::not_cached) return reply_failure(*exchange_, route_.get(), decision.failure);
  label(*exchange_, route_.get(), decision.outcome);
  http::reply_error(*exchange_, 504, "not cached");
}

}  // namespace bloomgate::gateway
