#include "gateway/lane/lane_relay.hpp"

namespace bloomgate::gateway {
namespace {

using Admission = NarrowLane::Admission;

constexpr Duration kSlowAfter = 1s;

std::string target_of(const http::Request& request) {
  return request.is_read() ? std::string(request.host).append(request.target) : std::string();
}

class LaneRelay final : public LabelledRelay {
 public:
  LaneRelay(Worker& worker, http::Exchange& exchange, WorkerRoute& route, Cause cause, const NarrowLane::Pass& pass)
      : LabelledRelay(worker, exchange, &route, Outcome::narrow, bypass_status(cause)),
        lane_(worker.shared.narrow_lane),
        pass_(pass),
        slow_timer_(worker.loop, [this] { lane_.release_allowance(*pass_, steady_now()); }) {
    slow_timer_.expire_after(kSlowAfter);
  }

  // A client that leaves before the answer has still cost the origin its work.
  ~LaneRelay() override { leave({}, 0); }
  LaneRelay(const LaneRelay&) = delete;
  LaneRelay& operator=(const LaneRelay&) = delete;

 private:
  void inspect_head(const http::Response& response, std::string& head) override {
    leave(target_of(exchange_.request()), response.status);
    LabelledRelay::inspect_head(response, head);
  }

  void leave(std::string_view target, int status) {
    slow_timer_.cancel();
    if (pass_) lane_.leave(*pass_, target, status, steady_now());
    pass_.reset();
  }

  NarrowLane& lane_;
  std::optional<NarrowLane::Pass> pass_;
  net::Timer slow_timer_;
};

class LaneWait final : public RouteTask {
 public:
  LaneWait(Worker& worker, http::Exchange& exchange, WorkerRoute& route, Cause cause, bool is_plausible,
           std::uint64_t kind)
      : RouteTask(worker, route),
        lane_(worker.shared.narrow_lane),
        exchange_(exchange),
        cause_(cause),
        is_plausible_(is_plausible),
        kind_(kind),
        deadline_(worker.loop, [this] {
          if (lane_.give_up(pass_)) conclude(Admission::refused);
        }) {}

  ~LaneWait() override {
    if (is_waiting_) lane_.give_up(pass_);
  }
  LaneWait(const LaneWait&) = delete;
  LaneWait& operator=(const LaneWait&) = delete;

  void start() override {
    const http::Request& request = exchange_.request();
    const std::string target = target_of(request);
    const NarrowLane::Request entering{client_hash(worker_.client_of(exchange_)), target, is_plausible_,
                                       request.is_read() || !request.is_safe(), kind_};
    const Admission admission = lane_.enter(entering, pass_, steady_now(), [this](Admission later) {
      worker_.loop.post([this, later] { conclude(later); });
    });
    is_waiting_ = admission == Admission::waiting;
    is_waiting_ ? deadline_.expire_after(NarrowLane::kLongestWait) : conclude(admission);
  }

 private:
  void conclude(Admission admission) {
    is_waiting_ = false;
    deadline_.cancel();
    if (admission == Admission::admitted) {
      route_->counters.note_bypass(cause_.name, cause_.header);
      LabelledRelay::forward(std::make_unique<LaneRelay>(worker_, exchange_, *route_, cause_, pass_));
    } else {
      reply_failure(exchange_, route_.get(), http::OriginFailure::overloaded);
    }
    finish();
  }

  NarrowLane& lane_;
  http::Exchange& exchange_;
  const Cause cause_;
  const bool is_plausible_;
  const std::uint64_t kind_;
  NarrowLane::Pass pass_;
  net::Timer deadline_;
  bool is_waiting_ = false;
};

}  // namespace

void take_narrow_lane(Worker& worker, http::Exchange& exchange, WorkerRoute& route, std::string_view key, Cause cause) {
  const std::string likely = likely_key(split_key(key), route.key_types());
  const bool is_plausible = route.last_presence(likely) == keyset::Presence::maybe;
  // Requests are alike if they seem to mean the same row, or else if their keys are as long.
  const std::uint64_t seed = hash64(exchange.request().method, hash64(route.settings.name));
  const std::uint64_t kind = is_plausible ? hash64(likely, seed) : hash64(cause.name, seed + key.size());
  worker.spawn(std::make_unique<LaneWait>(worker, exchange, route, cause, is_plausible, kind));
}

}  // namespace bloomgate::gateway
