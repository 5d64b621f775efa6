#pragma once

#include "gateway/request/facts.hpp"
#include "gateway/request/reason.hpp"

namespace bloomgate::gateway {

// Each step but the answers adds to the facts, and then decide() is asked again.
enum class Step : std::uint8_t {
  // These only look.
  wait_at_fence,
  ask_filter,
  ask_last_filter,
  key_by_request,
  key_by_row,
  read_memory,
  read_null_entries,
  read_redis,
  recall_row,
  ask_postgres,  // from here on, the request counts as a miss
  recall_not_found,
  // These change something, or reach the origin.
  charge_client,
  join_fill,
  begin_fill,
  store_absence,
  store_row,
  note_existence,
  ask_origin,
  probe_as_stranger,
  store_answer,
  note_uncacheable,
  learn_not_found,
  // The answers.
  send_not_found,
  send_entry,
  send_fetched,
  forward,  // as it came, in the way that the outcome names
  send_error,
};

struct Decision {
  Step step;
  Outcome outcome = Outcome::error;
  Reason reason = Reason::none;
  http::OriginFailure failure = http::OriginFailure::broken;  // of send_error, unless the reason says more
  const cache::EntryPtr* entry = nullptr;                     // to send; for recall_row and ask_origin, to build on

  bool is_answer() const { return step >= Step::send_not_found; }
};

// A request on a route waits this many times at most: for another's fill, and for probes of the origin's 404.
constexpr int kMaxJoins = 2;       // the second fill began after the request arrived, so only Vary can make it unfit
constexpr int kMaxProbeWaits = 2;  // first for the site, then for the client's variant

// The next step for a request, or its answer. Enforcing, observing and explaining all go by this alone.
Decision decide(const Facts& facts, WallTime now);

}  // namespace bloomgate::gateway
