#include "gateway/request/observation.hpp"

#include "base/log.hpp"
#include "cache/response.hpp"
#include "gateway/body_hash.hpp"
#include "gateway/request/dry_run.hpp"
#include "gateway/upstream/forward.hpp"

namespace bloomgate::gateway {
namespace {

// A request and the origin's answer to it.
struct Record {
  http::Request request;
  http::Peer peer;
  KeyForm form;
  std::string key;
  Instant arrived;
  WallTime requested;
  cache::Stamp stamp;
  http::Response response;
  std::optional<std::string> body;  // unless it is too large to cache
  body_memory::Charge charge;
};

// Takes the recorded answer for that of its own fill, and stores it in memory only: an observing replica must not feed
// those that enforce.
class Comparison final : public DryRun {
 public:
  Comparison(Worker& worker, WorkerRoute& route, Record record)
      : DryRun(worker, {record.form, &route, split_key(record.key)}, record.request, record.peer),
        record_(std::move(record)) {}

 private:
  WallTime time() const override { return record_.requested; }
  bool needs_fence() override { return route_->route->has_feed(); }

  void count(Event event) override {
    if (event == Event::postgres_lookup) route_->count(event);
  }

  Progress act(const Decision& decision) override {
    switch (decision.step) {
      case Step::ask_origin:
        take_recorded_answer();
        return Progress::done;
      case Step::probe_as_stranger:
        return probe_as_stranger();
      case Step::store_answer:
        return keep(filled_);
      case Step::note_uncacheable:
        return keep(is_whole_answer() ? uncacheable_marker() : nullptr);
      default:
        return DryRun::act(decision);
    }
  }

  bool is_whole_answer() const {
    const int status = record_.response.status;
    return !record_.request.is_head() && status != 206 && status != 304 && status < 500;
  }

  void take_recorded_answer() {
    stamp_ = {record_.stamp.lineage, stamp_.lineage == 0 ? 0 : record_.stamp.clock, std::move(stamp_.read_set)};
    const cache::Fill fill{*request_,         record_.response, route_->settings.cache, stamp_,
                           record_.requested, wall_now(),       route_->default_type};
    if (is_whole_answer() && record_.body && cache::refusal_to_store(fill) == cache::Refusal::none) {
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
    if (was_fetched && record_.response.status == 200 && is_whole_answer() && record_.body) {
      stamp_.clock = std::min(stamp_.clock, record_.stamp.clock);
      route_->note_origin_answer(*request_, record_.response, key_, stamp_, BodyHash::of(*record_.body));
    }
    if (decision.outcome == Outcome::narrow) route_->count(Event::would_take_narrow_lane);
    if (decision.outcome == Outcome::bypass)
      route_->counters.note_bypass(cause_of(decision).name, cause_of(decision).header);
    const bool is_hit = decision.outcome == Outcome::memory || decision.outcome == Outcome::redis;
    if (!is_hit && decision.step != Step::send_not_found) return;
    // If its rows are untouched since the request arrived, what holds now held then.
    const std::string_view read_set = is_hit ? (*decision.entry)->stamp.read_set : stamp_.read_set;
    if (facts_.is_proven && (!*facts_.is_proven || route_->reader.changed_since(key_, record_.arrived, read_set)))
      return;
    is_hit ? compare_with(**decision.entry) : compare_with_absence();
  }

  void compare_with_absence() {
    route_->count(Event::would_reject);
    const int status = record_.response.status;
    const int expected = not_found().status();
    const bool has_other_body = status == 200 && is_whole_answer() && record_.body &&
                                !record_.response.fields.has("Content-Encoding") &&
                                !not_found().matches({key_, record_.response, *record_.body});
    if ((status != expected && status < 500) || has_other_body)
      disagree(Event::disagreed_on_absence, std::to_string(expected));
  }

  void compare_with(const cache::Entry& entry) {
    route_->count(Event::would_serve_cached);
    const int status = record_.response.status;
    const bool is_comparable = status != 304 && status != 206 && status < 500;
    const bool is_same =
        status == entry.status && (record_.request.is_head() || !record_.body || record_.body == entry.body);
    if (is_comparable && !is_same) disagree(Event::disagreed_on_content, "the cached answer, which differs");
  }

  void disagree(Event event, const std::string& expected) {
    constexpr std::size_t kMaxPath = 200;
    const std::string path(record_.request.path().substr(0, kMaxPath));
    route_->count(event);
    route_->counters.note(Disagreement{wall_now(), path, expected, record_.response.status});
    log::warning("route {}: the origin answered {} for {}, where enforcing would have given {}", route_->settings.name,
                 record_.response.status, path, expected);
  }

  Record record_;
};

class ObservingRelay final : public LabelledRelay {
 public:
  ObservingRelay(Worker& worker, http::Exchange& exchange, WorkerRoute& route, Record record)
      : LabelledRelay(worker, exchange, &route, Outcome::observed, "fwd=bypass; detail=observe"),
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
  if (match.form == KeyForm::sub_path) return proxy(worker, exchange, nullptr);
  if (!request.is_read() || http::has_login(exchange) || match.form == KeyForm::excepted)
    return proxy(worker, exchange, &route);
  Record record{request, exchange.peer(), match.form, {}, exchange.arrival(), wall_now(), route.reader.stamp()};
  join_key(match.parts, record.key);
  LabelledRelay::forward(std::make_unique<ObservingRelay>(worker, exchange, route, std::move(record)));
}

}  // namespace bloomgate::gateway
