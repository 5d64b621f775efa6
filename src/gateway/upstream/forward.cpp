#include "gateway/upstream/forward.hpp"

#include <fmt/format.h>

#include <boost/url/parse.hpp>
#include <boost/url/url.hpp>

#include "gateway/body_hash.hpp"

namespace bloomgate::gateway {
namespace {

// On these, Cache-Status would tell a row that is absent from one that the origin hides.
bool may_hide_a_row(int status) {
  return status == 401 || status == 403 || status == 404 || status == 410 || (status / 100 == 3 && status != 304);
}

void invalidate(Worker& worker, const http::Request& request, std::string_view target) {
  const Match& match = worker.router.match(request, target);
  if (match.form <= KeyForm::sub_path) return;
  std::string key;
  join_key(match.parts, key);
  match.route->rules.normalize(key, match.route->key_types());
  std::string resource;
  match.route->name_resource(key, target, match.route->facts(true).may_set_lifetimes, resource);
  worker.tiers.invalidate(resource, match.route->lineage(), wall_now());
}

void invalidate_written(Worker& worker, const http::Request& request, const http::Response& response) {
  invalidate(worker, request, request.target);
  for (const std::string_view name : {"Location", "Content-Location"}) {
    const auto value = response.fields.find(name);
    if (!value) continue;
    const std::string own = std::string("http://").append(request.host).append(request.path());
    const auto base = boost::urls::parse_uri(own);
    const auto reference = boost::urls::parse_uri_reference(*value);
    boost::urls::url named;
    if (base && reference && boost::urls::resolve(*base, *reference, named) &&
        iequals(std::string(named.encoded_authority()), request.host)) {
      invalidate(worker, request, std::string(named.encoded_target()));
    }
  }
}

class ComparingRelay final : public LabelledRelay {
 public:
  ComparingRelay(Worker& worker, http::Exchange& exchange, WorkerRoute& route, Cause cause, std::string key,
                 cache::Stamp stamp)
      : LabelledRelay(worker, exchange, &route, Outcome::bypass, bypass_status(cause)),
        request_(exchange.request()),
        key_(std::move(key)),
        stamp_(std::move(stamp)) {}

 private:
  void inspect_head(const http::Response& response, std::string& head) override {
    LabelledRelay::inspect_head(response, head);
    if (response.status != 200 || request_.is_head()) return;
    response_ = response;
    hash_.emplace();
  }

  void inspect_body(std::string_view part) override {
    if (hash_) hash_->add(part);
  }

  void inspect_end() override {
    if (hash_) route_->note_origin_answer(request_, response_, key_, stamp_, hash_->value());
  }

  const http::Request request_;
  const std::string key_;
  const cache::Stamp stamp_;
  http::Response response_;
  std::optional<BodyHash> hash_;
};

}  // namespace

std::string bypass_status(Cause cause) {
  return std::string("fwd=bypass; detail=").append(cause.name);
}

LabelledRelay::LabelledRelay(Worker& worker, http::Exchange& exchange, WorkerRoute* route, Outcome outcome,
                             std::string cache_status)
    : Relay(exchange),
      worker_(worker),
      route_(route != nullptr ? route->shared_from_this() : nullptr),
      cache_status_(std::move(cache_status)) {
  label(exchange, route, outcome);
}

void LabelledRelay::forward(std::unique_ptr<LabelledRelay> relay) {
  Worker& worker = relay->worker_;
  http::Exchange& exchange = relay->exchange_;
  const http::Request& request = exchange.request();
  if (!worker.has_origin()) {
    const bool is_unknown = !relay->route_ || request.is_read();
    return is_unknown ? http::reply_error(exchange, 404, "not found")
                      : http::reply_error(exchange, 405, "method not allowed", "Allow: GET, HEAD\r\n");
  }
  if (relay->route_) relay->route_->count(Event::origin_request);
  start(std::move(relay), worker.origin,
        http::head_for_origin(request, request.method, request.fields, worker.sender_of(request, exchange.peer()),
                              worker.origin.default_host()));
}

void LabelledRelay::inspect_head(const http::Response& response, std::string& head) {
  const http::Request& request = exchange_.request();
  if (!request.is_safe() && response.status < 400) invalidate_written(worker_, request, response);
  if (cache_status_.empty()) return;
  const bool is_telling = may_hide_a_row(response.status) || response.status == route_->route->absent_status();
  if (!is_telling || worker_.settings().debug_headers) {
    head.append("Cache-Status: bloomgate; ").append(cache_status_).append("\r\n");
  }
}

void LabelledRelay::answer_failure(http::OriginFailure failure) {
  reply_failure(exchange_, route_.get(), failure);
}

void reply_failure(http::Exchange& exchange, WorkerRoute* route, http::OriginFailure failure) {
  label(exchange, route, failure == http::OriginFailure::overloaded ? Outcome::shed : Outcome::error);
  const http::FailureAnswer answer = http::describe(failure);
  http::reply_error(exchange, answer.status, answer.message, answer.fields);
}

void reply_limited(http::Exchange& exchange, WorkerRoute* route, Duration retry_after) {
  label(exchange, route, Outcome::limited);
  http::reply_error(exchange, 429, "too many requests",
                    fmt::format("Retry-After: {}\r\n", std::chrono::ceil<std::chrono::seconds>(retry_after).count()));
}

void proxy(Worker& worker, http::Exchange& exchange, WorkerRoute* route) {
  LabelledRelay::forward(std::make_unique<LabelledRelay>(worker, exchange, route, Outcome::proxied));
}

void bypass(Worker& worker, http::Exchange& exchange, WorkerRoute& route, Cause cause) {
  route.counters.note_bypass(cause.name, cause.header);
  LabelledRelay::forward(
      std::make_unique<LabelledRelay>(worker, exchange, &route, Outcome::bypass, bypass_status(cause)));
}

void bypass_and_compare(Worker& worker, http::Exchange& exchange, WorkerRoute& route, Cause cause, std::string key,
                        cache::Stamp stamp) {
  route.counters.note_bypass(cause.name, cause.header);
  LabelledRelay::forward(
      std::make_unique<ComparingRelay>(worker, exchange, route, cause, std::move(key), std::move(stamp)));
}

void relay_fetched(Worker& worker, http::Exchange& exchange, WorkerRoute& route, http::Fetched fetched) {
  http::Relay::take_over(
      std::make_unique<LabelledRelay>(worker, exchange, &route, Outcome::origin, "fwd=miss; detail=origin"),
      std::move(fetched));
}

}  // namespace bloomgate::gateway
