#include "cache/negotiation.hpp"
#include "gateway/body_hash.hpp"
#include "gateway/request/enforced_request.hpp"

namespace bloomgate::gateway {
namespace {

bool is_server_error(int status) {
  return status == 500 || (status >= 502 && status <= 504);  // RFC 5861 section 4
}

bool may_want_less(const http::Request& request) {
  const http::Fields& fields = request.fields;
  return request.is_head() || fields.has("Range") || fields.has("If-None-Match") || fields.has("If-Modified-Since");
}

}  // namespace

RequestDriver::Progress EnforcedRequest::join_fill() {
  facts_.joined.reset();
  const auto on_end = then_on_loop([this](const FillResult& result) { on_joined(result); });
  std::string name = cache_key_.text;
  if (!facts_.route.is_served_by_query) {
    // With `compress`, one fill serves every Accept-Encoding.
    (route_->settings.cache.compress ? cache::append_accept : cache::append_preferences)(name, request_->fields);
  }
  permit_ = worker_.shared.fills.lead_or_join(name, on_end);
  facts_.leads_fill = static_cast<bool>(permit_);
  if (facts_.leads_fill) return Progress::done;
  ++facts_.joins;
  count(Event::fill_joined);
  return Progress::waiting;
}

void EnforcedRequest::on_joined(const FillResult& result) {
  joined_entry_ = result.entry && cache::vary_matches(*result.entry, *request_) ? result.entry : nullptr;
  is_fill_stored_ = result.is_stored;
  Candidate candidate = judge(joined_entry_);
  candidate.is_current =
      candidate.is_current && result.is_stored && !worker_.tiers.was_invalidated(resource_, *joined_entry_);
  facts_.joined = {result.end, result.failure, candidate, result.began >= arrival_};
}

void EnforcedRequest::finish_fill(FillResult result) {
  // A 304 is only as good as the stamp of the entry that it confirms: a row can change while its validators do not.
  result.began = revalidated_ ? Instant::min() : fill_began_;
  is_fill_stored_ = result.is_stored;
  permit_.finish(result);
}

void EnforcedRequest::store_absence() {
  facts_.has_noted_row = true;
  const keyset::WatchSpec& watch = route_->settings.watch;
  const cache::EntryPtr null = cache::make_null_entry(route_->settings.cache, stamp_, requested_);
  worker_.tiers.put(cache_key_, null);
  // A predicate or a query can find a row again with no write, so only plain absence lasts.
  if (watch.keys.has_feed && watch.where.empty() && watch.query.empty() && route_->reader.touched_since_load(key_)) {
    worker_.tiers.put(cache_key_, cache::make_tombstone(stamp_, route_->reader.filter_generation(), requested_));
  }
  finish_fill({.end = FillEnd::entry, .entry = null, .is_stored = true});
}

void EnforcedRequest::store_row() {
  facts_.has_noted_row = true;
  filled_ = cache::make_json_entry(row_json_, route_->settings.cache, stamp_, requested_);
  if (facts_.route.may_set_lifetimes) worker_.tiers.put(cache_key_, filled_);
  finish_fill({.end = FillEnd::entry, .entry = filled_, .is_stored = facts_.route.may_set_lifetimes});
}

// So that requests whose answers will not be stored need not each ask PostgreSQL.
void EnforcedRequest::note_existence() {
  facts_.has_noted_row = true;
  if (facts_.headers->bypass != cache::Bypass::none || !has_settled()) {
    worker_.tiers.put(existence_key(), cache::make_uncacheable_marker(stamp_, requested_));
  }
}

cache::Fill EnforcedRequest::describe_fill(const http::Response& response) const {
  return {*request_, response, route_->settings.cache, stamp_, requested_, wall_now(), route_->default_type};
}

RequestDriver::Progress EnforcedRequest::ask_origin(const cache::EntryPtr* old) {
  // Only once: a 304 that is about something else leads here again.
  const bool revalidates = !fetch_ && old != nullptr && (*old)->has_validator() && route_->is_current(*old, key_);
  revalidated_ = revalidates ? *old : nullptr;
  // An answer that cannot be stored is streamed to this client alone.
  const auto wants_body = [this](const http::Response& response) {
    const cache::Fill fill = describe_fill(response);
    return response.status == 304 || (cache::refusal_to_store(fill) == cache::Refusal::none &&
                                      (facts_.route.may_set_lifetimes || cache::has_lifetime(fill)));
  };
  count(Event::origin_request);
  fetch_ = std::make_unique<http::Fetch>(worker_.origin, worker_.shared.store.options().max_entry_bytes,
                                         then([this](http::Fetched fetched) { on_fetched(std::move(fetched)); }),
                                         wants_body);
  fetch_->on_each_interim([this](const http::Response& response) {
    if (response.status != 103) return;
    std::string head;
    http::append_head_for_client(head, response);
    exchange_->send_interim(response.status, {head});
  });
  const cache::FillRequest request(*request_, route_->settings.cache, revalidated_.get());
  fetch_->start(http::head_for_origin(request, "GET", request.fields, sender(), worker_.origin.default_host()));
  return Progress::waiting;
}

void EnforcedRequest::on_fetched(http::Fetched fetched) {
  using Kind = OriginAnswer::Kind;
  if (fetched.failure) {
    facts_.origin = {Kind::failed, *fetched.failure};
    return;
  }
  const cache::Fill fill = describe_fill(fetched.response);
  const int status = fetched.response.status;
  if (status == 304 && revalidated_) {
    const cache::Refreshed refreshed = cache::refresh(*revalidated_, fill);
    if (!refreshed.entry) return;
    note_storable(refreshed.entry, refreshed.has_lifetime);
    if (refreshed.refusal != cache::Refusal::none) facts_.origin->kind = Kind::not_storable;
  } else if (fetched.is_whole() && status != 304) {
    note_storable(cache::make_entry(fill, fetched.body), cache::has_lifetime(fill));
    if (status == 200)
      route_->note_origin_answer(*request_, fetched.response, key_, stamp_, BodyHash::of(fetched.body));
  } else {
    facts_.origin = {.kind = is_server_error(status) ? Kind::server_error : Kind::not_storable,
                     .is_too_much = status == 200 && may_want_less(*request_)};
    fetched_ = std::move(fetched);
  }
}

void EnforcedRequest::store_answer() {
  facts_.has_kept_answer = true;
  const bool is_stored = has_settled();
  route_->note_fill(true);
  if (is_stored) worker_.tiers.put(cache_key_, filled_, request_);
  finish_fill({.end = FillEnd::entry, .entry = filled_, .is_stored = is_stored});
}

void EnforcedRequest::note_uncacheable() {
  facts_.has_kept_answer = true;
  route_->note_fill(false);
  if (revalidated_ || has_settled()) worker_.tiers.put(cache_key_, uncacheable_marker(), request_);
  finish_fill({FillEnd::unshareable});
}

}  // namespace bloomgate::gateway
