#pragma once

#include <thread>
#include <utility>

#include "cache/store.hpp"
#include "gateway/lane/narrow_lane.hpp"
#include "gateway/routing/router.hpp"
#include "gateway/task.hpp"
#include "gateway/upstream/fills.hpp"
#include "http/origin_pool.hpp"
#include "keyset/fence/fence.hpp"

namespace bloomgate::gateway {

class EnforcedRequest;
class Worker;

// What all workers share for as long as the gateway runs.
struct SharedState {
  SharedState(keyset::Registry& key_sets, const Settings& settings)
      : registry(key_sets), store(settings.store, settings.redis), threads(settings.threads) {}

  keyset::Registry& registry;
  cache::Store store;
  Fills fills;
  NarrowLane narrow_lane;
  TokenBucket hit_audit_budget;
  std::size_t threads;
  std::atomic<std::size_t> connections{0};
};

// One thread, with its own clients, origin connections and view of each route.
class Worker final : http::Server::Handler {
 public:
  Worker(SharedState& shared, std::size_t index, std::shared_ptr<const Plan> plan);
  ~Worker();
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  // From any other thread.
  void start();
  void stop();
  const Traffic& unrouted() const { return unrouted_.traffic; }

  // All the rest is for this worker's thread.
  void adopt(std::shared_ptr<const Plan> plan);
  void serve(const net::Accepted& accepted) { server_->serve(accepted, plan_->listener_tls); }
  void drain(std::function<void()> done, const std::optional<http::Replacement>& replacement) {
    server_->drain(std::move(done), replacement);
  }

  const Settings& settings() const { return plan_->settings; }
  bool has_origin() const { return !settings().origin.origins.empty(); }
  http::Sender sender_of(const http::Request& request, const http::Peer& peer) const;
  net::Address client_of(const http::Exchange& exchange) const;

  // Whether a request on the route must first pass the fence.
  bool needs_fence(const WorkerRoute& route, Instant now);

  bool limits_misses() const { return plan_->rate_limiter && settings().rate_limit->misses_only; }
  // Charges the request to its client. Zero if it may pass, otherwise how long until one may.
  Duration charge(const http::Exchange& exchange);
  // Whether the request would pass, if limits_misses() and its route enforced. The client's real allowance is
  // untouched.
  bool would_pass(const http::Request& request, const http::Peer& peer);

  void spawn(std::unique_ptr<Task> task);
  void retire(Task& task);
  EnforcedRequest& take_request();
  void give_back(EnforcedRequest& request) { idle_requests_.push_back(&request); }

  net::Loop loop;
  SharedState& shared;
  cache::Tiers tiers;
  keyset::Fence fence;
  http::OriginPool origin;
  Router router;

 private:
  void on_request(http::Exchange& exchange) override;
  void on_answered(const http::Answered& answered) override;
  void tick();
  void choose_route_to_audit(Instant now);

  std::size_t index_;
  std::shared_ptr<const Plan> plan_;
  RouteCounters unrouted_;
  std::vector<std::unique_ptr<EnforcedRequest>> requests_;  // reused, so that a request allocates nothing
  std::vector<EnforcedRequest*> idle_requests_;
  std::unordered_map<Task*, std::unique_ptr<Task>> tasks_;
  std::size_t audited_route_ = 0;
  net::Timer ticker_;
  std::unique_ptr<http::Server> server_;
  std::thread thread_;
};

// Says how the request is being handled, for when it has been answered. Without a route, it counts as unrouted.
inline void label(http::Exchange& exchange, WorkerRoute* route, Outcome outcome) {
  exchange.set_label(route != nullptr ? &route->counters : nullptr, static_cast<int>(outcome) + 1);
}

}  // namespace bloomgate::gateway
