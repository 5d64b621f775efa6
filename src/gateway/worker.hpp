#pragma once

#include <thread>
#include <utility>

#include "gateway/routing/router.hpp"
#include "gateway/upstream/flights.hpp"
#include "http/origin_pool.hpp"
#include "keyset/fence/fence.hpp"

namespace bloomgate::gateway {

class Visit;
class Worker;

// What all workers share for as long as the gateway runs.
struct SharedState {
  SharedState(keyset::Registry& key_sets, const Settings& settings)
      : registry(key_sets), store(settings.store, settings.redis), threads(settings.threads) {}

  keyset::Registry& registry;
  cache::Store store;
  Flights flights;
  std::size_t threads;
  std::atomic<std::size_t> connections{0};
};

// Work that no client waits for. Its worker owns it until it finishes or the gateway stops.
class Task {
 public:
  Task(Worker& worker, WorkerRoute& guard) : worker_(worker), guard_(guard.shared_from_this()) {}
  virtual ~Task() = default;
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;

  virtual void start() = 0;

 protected:
  // Destroys this, once the loop has turned.
  void finish();
  // Whatever staleness the route allows. Without a feed there is nothing to wait for.
  void pass_fence(keyset::Fence::Waiter& waiter);

  Worker& worker_;
  const std::shared_ptr<WorkerRoute> guard_;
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
  void drain(std::function<void()> done) { server_->drain(std::move(done)); }

  const Settings& settings() const { return plan_->settings; }
  bool has_origin() const { return !settings().origin.origins.empty(); }
  http::Sender sender_of(const http::Peer& peer) const;

  // Whether the key's reader must first pass the fence.
  bool needs_fence(const WorkerRoute& guard, Instant now);

  // Charges a miss to the client. If that is over its limit, answers 429 and returns true.
  bool limit_miss(http::Exchange& exchange, WorkerRoute& guard);

  void spawn(std::unique_ptr<Task> task);
  void retire(Task& task);
  Visit& take_visit();
  void give_back(Visit& visit) { idle_visits_.push_back(&visit); }

  net::Loop loop;
  SharedState& shared;
  cache::Tiers tiers;
  keyset::Fence fence;
  http::OriginPool origin;
  Router router;
  Audience audience;  // scratch

 private:
  void on_request(http::Exchange& exchange) override;
  void on_answered(const http::Answered& answered) override;
  bool limit(http::Exchange& exchange, WorkerRoute* guard);
  void tick();

  std::size_t index_;
  std::shared_ptr<const Plan> plan_;
  RouteCounters unrouted_;
  std::vector<std::unique_ptr<Visit>> visits_;  // reused, so that a request allocates nothing
  std::vector<Visit*> idle_visits_;
  std::unordered_map<Task*, std::unique_ptr<Task>> tasks_;
  net::Timer ticker_;
  std::unique_ptr<http::Server> server_;
  std::thread thread_;
};

// Says how the request is being handled, for when it has been answered. Without a guard, it counts as unrouted.
inline void label(http::Exchange& exchange, WorkerRoute* guard, Outcome outcome) {
  exchange.set_label(guard != nullptr ? &guard->counters : nullptr, static_cast<int>(outcome) + 1);
}

}  // namespace bloomgate::gateway
