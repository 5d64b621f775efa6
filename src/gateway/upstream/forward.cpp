#include "gateway/upstream/forward.hpp"

#include <boost/url/parse.hpp>
#include <boost/url/url.hpp>

namespace bloomgate::gateway {
namespace {

// On these, Cache-Status would tell a row that is absent from one that the origin hides.
bool may_hide_a_row(int status) {
  return status == 401 || status == 403 || status == 404 || status == 410 || (status / 100 == 3 && status != 304);
}

std::string bypass_status(Reason reason) {
  return std::string("fwd=bypass; detail=").append(reason.name);
}

// RFC 9111 section 4.4.
class InvalidatingRelay final : public LabelledRelay {
 public:
  using LabelledRelay::LabelledRelay;

 private:
  void inspect_head(const http::Response& response, std::string& /*head*/) override {
    if (response.status >= 400) return;
    const http::Request& request = exchange_.request();
    invalidate(request.target);
    for (const std::string_view name : {"Location", "Content-Location"}) {
      const auto value = response.fields.find(name);
      if (!value) continue;
      const std::string own = std::string("http://").append(request.host).append(request.path());
      const auto base = boost::urls::parse_uri(own);
      const auto reference = boost::urls::parse_uri_reference(*value);
      boost::urls::url named;
      if (base && reference && boost::urls::resolve(*base, *reference, named) &&
          iequals(std::string(named.encoded_authority()), request.host)) {
        invalidate(std::string(named.encoded_target()));
      }
    }
  }

  void invalidate(std::string_view target) {
    const Match& match = worker_.router.match(exchange_.request(), target);
    if (match.guard == nullptr) return;
    std::string key;
    join_key(match.parts, key);
    std::string resource;
    match.guard->name_resource(key, resource);
    worker_.tiers.invalidate(resource, match.guard->lineage(), wall_now());
  }
};

class NarrowRelay final : public LabelledRelay {
 public:
  NarrowRelay(Worker& worker, http::Exchange& exchange, WorkerRoute& guard, Reason reason, bool holds_place)
      : LabelledRelay(worker, exchange, &guard, Outcome::narrow, bypass_status(reason)), holds_place_(holds_place) {}

  // A client that leaves before the answer has still cost the origin its work.
  ~NarrowRelay() override { leave(500); }
  NarrowRelay(const NarrowRelay&) = delete;
  NarrowRelay& operator=(const NarrowRelay&) = delete;

 private:
  void inspect_head(const http::Response& response, std::string& head) override {
    if (response.status < 400) guard_->route->narrow_lane.note_served(exchange_.request().target, steady_now());
    leave(response.status);
    LabelledRelay::inspect_head(response, head);
  }

  void leave(int status) {
    if (std::exchange(holds_place_, false)) guard_->route->narrow_lane.leave(status >= 400, steady_now());
  }

  bool holds_place_;
};

}  // namespace

LabelledRelay::LabelledRelay(Worker& worker, http::Exchange& exchange, WorkerRoute* guard, Outcome outcome,
                             std::string cache_status)
    : Relay(exchange),
      worker_(worker),
      guard_(guard != nullptr ? guard->shared_from_this() : nullptr),
      cache_status_(std::move(cache_status)) {
  label(exchange, guard, outcome);
}

void LabelledRelay::forward(std::unique_ptr<LabelledRelay> relay) {
  Worker& worker = relay->worker_;
  http::Exchange& exchange = relay->exchange_;
  const http::Request& request = exchange.request();
  if (!worker.has_origin()) {
    const bool is_unknown = !relay->guard_ || request.method == "GET" || request.is_head();
    return is_unknown ? http::reply_error(exchange, 404, "not found")
                      : http::reply_error(exchange, 405, "method not allowed", "Allow: GET, HEAD\r\n");
  }
  if (relay->guard_) relay->guard_->count(Event::origin_request);
  start(std::move(relay), worker.origin,
        http::head_for_origin(request, request.method, request.fields, worker.sender_of(exchange.peer()),
                              worker.origin.default_host()));
}

void LabelledRelay::inspect_head(const http::Response& response, std::string& head) {
  if (cache_status_.empty()) return;
  const bool is_telling = may_hide_a_row(response.status) || response.status == guard_->route->absent_status();
  if (!is_telling || worker_.settings().debug_headers) {
    head.append("Cache-Status: bloomgate; ").append(cache_status_).append("\r\n");
  }
}

void LabelledRelay::answer_failure(http::OriginFailure failure) {
  reply_failure(exchange_, guard_.get(), failure);
}

void reply_failure(http::Exchange& exchange, WorkerRoute* guard, http::OriginFailure failure) {
  label(exchange, guard, failure == http::OriginFailure::overloaded ? Outcome::shed : Outcome::error);
  const http::FailureAnswer answer = http::describe(failure);
  http::reply_error(exchange, answer.status, answer.message, answer.fields);
}

void proxy(Worker& worker, http::Exchange& exchange, WorkerRoute* guard) {
  LabelledRelay::forward(exchange.request().is_safe()
                             ? std::make_unique<LabelledRelay>(worker, exchange, guard, Outcome::proxied)
                             : std::make_unique<InvalidatingRelay>(worker, exchange, guard, Outcome::proxied));
}

void bypass(Worker& worker, http::Exchange& exchange, WorkerRoute& guard, Reason reason) {
  guard.counters.note_bypass(reason.name, reason.header);
  LabelledRelay::forward(
      std::make_unique<LabelledRelay>(worker, exchange, &guard, Outcome::bypass, bypass_status(reason)));
}

void take_narrow_lane(Worker& worker, http::Exchange& exchange, WorkerRoute& guard, Reason reason) {
  NarrowLane& lane = guard.route->narrow_lane;
  const Instant now = steady_now();
  const bool is_exempt = !worker.has_origin() || lane.served_lately(exchange.request().target, now);
  if (!is_exempt && !lane.try_enter(now)) return reply_failure(exchange, &guard, http::OriginFailure::overloaded);
  guard.counters.note_bypass(reason.name, reason.header);
  LabelledRelay::forward(std::make_unique<NarrowRelay>(worker, exchange, guard, reason, !is_exempt));
}

}  // namespace bloomgate::gateway
