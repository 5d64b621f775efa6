#include "gateway/request/observation.hpp"

#include "cache/response.hpp"
#include "gateway/body_hash.hpp"
#include "gateway/request/answer_comparison.hpp"
#include "gateway/request/dry_run.hpp"
#include "gateway/upstream/forward.hpp"

namespace bloomgate::gateway {
namespace {

struct Record : ObservedAnswer {
  KeyForm form;
  std::string key;
  Instant arrived;
  WallTime requested;
  cache::Stamp stamp;
};

// Takes the recorded answer for that of its own fill, and stores it in memory only: an observing replica must not feed
// those that enforce.
class Comparison final : public DryRun {
 public:
  Comparison(Worker& worker, WorkerRoute& route, Record record)
      : DryRun(worker, {record.form, &route, split_key(record.key)}, record.request, record.peer),
        record_(std::move(record)) {
    if (worker.limits_misses()) facts_.rate_limit = RateLimit::not_charged_yet;
  }

 private:
  WallTime time() const override { return record_.requested; }
  bool needs_fence() override { return route_->route->has_feed(); }

  void count(Event event) override {
    if (event == Event::postgres_lookup) route_->count(event);
  }

  Progress act(const Decision& decision) override {
    switch (decision.step) {
      case Step::charge_client:
        facts_.rate_limit = worker_.would_pass(*request_, *peer_) ? RateLimit::passed : RateLimit::exceeded;
        return Progress::done;
      case Step::ask_origin:
        take_recorded_answer();
        return Progress::done;
      case Step::probe_as_stranger:
        return probe_as_stranger();
      case Step::store_answer:
        return keep(filled_);
      case Step::note_uncacheable:
        return keep(record_.is_whole() ? uncacheable_marker() : nullptr);
      default:
        return DryRun::act(decision);
    }
  }

  void take_recorded_answer() {
    stamp_ = {record_.stamp.lineage, stamp_.lineage == 0 ? 0 : record_.stamp.clock, std::move(stamp_.read_set)};
    const cache::Fill fill{*request_,         record_.response, route_->settings.cache, stamp_,
                           record_.requested, wall_now(),       route_->default_type};
    if (record_.is_whole() && record_.body && cache::refusal_to_store(fill) == cache::Refusal::none) {
      return note_storable(cache::make_entry(fill, *record_.body), cache::has_lifetime(fill));
    }
    facts_.origin = {.kind = OriginAnswer::Kind::not_storable};
  }

  Progress keep(const cache::EntryPtr& entry) {
    facts_.has_kept_answer = true;
    if (entry && facts_.row != RowState::unknown && route_->has_settled(key_, stamp_.read_set, record_.arrived)) {
      worker_.tiers.promote(cache_key_, entry, request_);
    }
    return Progress::done;
  }

  void conclude(const Decision& decision) override {
    const bool was_fetched = decision.reason == Reason::headers || decision.outcome == Outcome::origin;
    if (was_fetched && record_.response.status == 200 && record_.is_whole() && record_.body) {
      stamp_.clock = std::min(stamp_.clock, record_.stamp.clock);
      route_->note_origin_answer(*request_, record_.response, key_, stamp_, BodyHash::of(*record_.body));
    }
    count_treatment(decision);
    if (decision.outcome == Outcome::bypass)
      route_->counters.note_bypass(cause_of(decision).name, cause_of(decision).header);
    const bool is_hit = decision.outcome == Outcome::memory || decision.outcome == Outcome::redis;
    if (!is_hit && decision.step != Step::send_not_found) return;
    // If its rows are untouched since the request arrived, what holds now held then.
    const std::string_view read_set = is_hit ? (*decision.entry)->stamp.read_set : stamp_.read_set;
    if (facts_.is_proven && (!*facts_.is_proven || route_->reader.changed_since(key_, record_.arrived, read_set)))
      return;
    if (is_hit) return compare_with_entry(worker_, *route_, std::move(record_), **decision.entry);
    const std::string key = decision.outcome == Outcome::odd_key ? harmless_key(split_key(key_)) : written_key_;
    compare_with_not_found(worker_, *route_, std::move(record_), not_found(), key);
  }

  void count_treatment(const Decision& decision) {
    if (decision.outcome == Outcome::limited) route_->count(Event::would_limit);
    if (decision.outcome == Outcome::narrow) {
      route_->count(Event::would_take_narrow_lane);
      if (record_.response.status / 100 == 2) route_->count(Event::served_in_narrow_lane);
    }
    const bool had_answer = facts_.memory && facts_.memory->entry != nullptr &&
                            (*facts_.memory->entry)->kind == cache::Entry::Kind::response;
    if (had_answer && *facts_.is_proven && !facts_.memory->is_current) route_->count(Event::would_refetch);
  }

  Record record_;
};

class ObservingRelay final : public LabelledRelay {
 public:
  ObservingRelay(Worker& worker, http::Exchange& exchange, WorkerRoute& route, Record record)
      : LabelledRelay(worker, exchange, &route, Outcome::observed, "fwd=bypass; detail=observed"),
        record_(std::move(record)) {}

 private:
  void inspect_head(const http::Response& response, std::string& head) override {
    LabelledRelay::inspect_head(response, head);
    record_.response = response;
    record_.body.emplace();
  }

  void inspect_body(std::string_view part) override {
    if (!record_.body) return;
    const std::size_t size = record_.body->append(part).size();
    if (size <= worker_.shared.store.options().max_entry_bytes && record_.charge.try_raise_to(size)) return;
    record_.body.reset();
    record_.charge = {};
  }

  void inspect_end() override { worker_.spawn(std::make_unique<Comparison>(worker_, *route_, std::move(record_))); }

  Record record_;
};

}  // namespace

void observe(Worker& worker, http::Exchange& exchange, const Match& match) {
  WorkerRoute& route = *match.route;
  const http::Request& request = exchange.request();
  if (http::has_login(exchange) || match.form == KeyForm::excepted) return proxy(worker, exchange, &route);
  Record record{{request, exchange.peer()}, match.form, {}, exchange.arrival(), wall_now(), route.reader.stamp()};
  join_key(match.parts, record.key);
  if (request.is_read() && match.form != KeyForm::sub_path) {
    return LabelledRelay::forward(std::make_unique<ObservingRelay>(worker, exchange, route, std::move(record)));
  }
  // The gateway never answers these itself, but they may take the narrow lane.
  WorkerRoute* const counted_on = match.form == KeyForm::sub_path ? nullptr : &route;
  worker.spawn(std::make_unique<Comparison>(worker, route, std::move(record)));
  proxy(worker, exchange, counted_on);
}

}  // namespace bloomgate::gateway
