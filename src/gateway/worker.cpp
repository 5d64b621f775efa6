#include "gateway/worker.hpp"

#include <pthread.h>

#include "base/log.hpp"
#include "gateway/not_found/audit.hpp"
#include "gateway/request/observation.hpp"
#include "gateway/request/preload.hpp"
#include "gateway/request/visit.hpp"
#include "gateway/upstream/forward.hpp"

namespace bloomgate::gateway {
namespace {

constexpr Duration kTick = 1s;

// The caps are for the whole process; each worker keeps its share, and needs no other's consent.
http::OriginOptions share_of(http::OriginOptions options, std::size_t threads) {
  options.max_concurrent = std::max<std::size_t>(1, options.max_concurrent / threads);
  options.max_queued = (options.max_queued + threads - 1) / threads;
  return options;
}

}  // namespace

void Task::finish() {
  worker_.retire(*this);
}

void Task::pass_fence(keyset::Fence::Waiter& waiter) {
  guard_->route->has_feed() ? worker_.fence.wait(waiter, steady_now()) : waiter.on_fence(true);
}

Worker::Worker(SharedState& state, std::size_t index, std::shared_ptr<const Plan> plan)
    : shared(state),
      tiers(shared.store, loop),
      fence(shared.registry, loop),
      origin(loop, {}, nullptr),
      index_(index),
      ticker_(loop, [this] { tick(); }),
      server_(std::make_unique<http::Server>(loop, static_cast<http::Server::Handler&>(*this), plan->settings.clients,
                                             shared.connections)) {
  adopt(std::move(plan));
  ticker_.expire_after(kTick);
}

Worker::~Worker() = default;

void Worker::start() {
  thread_ = std::thread([this] {
    pthread_setname_np(pthread_self(), "worker");
    if (settings().io_uring && !loop.use_io_uring() && index_ == 0) {
      log::info("io_uring is not available here, so each request costs about a sixth more CPU");
    }
    loop.run();
  });
}

void Worker::stop() {
  loop.stop();
  thread_.join();
}

void Worker::adopt(std::shared_ptr<const Plan> plan) {
  plan_ = std::move(plan);
  origin.configure(share_of(settings().origin, shared.threads), plan_->origin_tls);
  server_->set_limits(settings().clients);
  std::vector<std::shared_ptr<WorkerRoute>> guards;
  guards.reserve(plan_->routes.size());
  for (const auto& route : plan_->routes) guards.push_back(std::make_shared<WorkerRoute>(route, loop, index_));
  router.assign(std::move(guards));
  if (index_ != 0) return;
  for (const auto& guard : router.guards()) {
    if (guard->settings.preload && guard->route->needs_preload) preload(*this, *guard);
  }
}

void Worker::tick() {
  const Instant now = steady_now();
  for (const auto& guard : router.guards()) {
    guard->reader.refresh();
    audit_suspect(*this, *guard, now);
  }
  ticker_.expire_at(now + kTick);
}

// Step one of a request's life: which route, if any, guards it. Visit has the rest.
void Worker::on_request(http::Exchange& exchange) {
  const http::Request& request = exchange.request();
  const Match& match = router.match(request, request.target);
  WorkerRoute* const guard = match.guard;
  if (plan_->rate_limiter && !settings().rate_limit->misses_only && limit(exchange, guard)) return;

  const bool is_read = request.method == "GET" || request.is_head();
  if (guard == nullptr || !is_read || match.kind == Match::Kind::excepted) return proxy(*this, exchange, guard);
  switch (guard->route->mode.load(std::memory_order_relaxed)) {
    case Mode::enforce:
      return take_visit().start(exchange, match);
    case Mode::observe:
      return observe(*this, exchange, match);
    case Mode::off:
      return proxy(*this, exchange, guard);
  }
}

void Worker::on_answered(const http::Answered& answered) {
  const Outcome outcome = answered.outcome == 0 ? Outcome::error : static_cast<Outcome>(answered.outcome - 1);
  Traffic& traffic = (answered.context != nullptr ? *static_cast<RouteCounters*>(answered.context) : unrouted_).traffic;
  traffic.outcomes[static_cast<std::size_t>(outcome)].add();
  traffic.latency.record(answered.elapsed);
  if (!log::access_enabled()) return;
  const http::Request& request = answered.request;
  const std::string client = http::client_address(request, answered.peer, settings().trusted_proxies).to_string();
  log::write({client, request.method.empty() ? "-" : request.method, request.target.empty() ? "-" : request.path(),
              name_of(outcome), answered.status, to_seconds(answered.elapsed)});
}

http::Sender Worker::sender_of(const http::Peer& peer) const {
  return {peer.address_text, peer.secure, http::is_among(peer.address, settings().trusted_proxies)};
}

bool Worker::needs_fence(const WorkerRoute& guard, Instant now) {
  const Duration max_staleness = guard.settings.max_staleness;
  return guard.route->has_feed() && (max_staleness == Duration::zero() || !fence.is_recent(now, max_staleness));
}

bool Worker::limit_miss(http::Exchange& exchange, WorkerRoute& guard) {
  return plan_->rate_limiter && settings().rate_limit->misses_only && !is_preload(exchange) && limit(exchange, &guard);
}

bool Worker::limit(http::Exchange& exchange, WorkerRoute* guard) {
  const net::Address client = http::client_address(exchange.request(), exchange.peer(), settings().trusted_proxies);
  const Duration wait = plan_->rate_limiter->charge(client, steady_now());
  if (wait == Duration::zero()) return false;
  label(exchange, guard, Outcome::limited);
  http::reply_error(exchange, 429, "too many requests",
                    fmt::format("Retry-After: {}\r\n", std::chrono::ceil<std::chrono::seconds>(wait).count()));
  return true;
}

void Worker::spawn(std::unique_ptr<Task> task) {
  Task* const added = task.get();
  tasks_.emplace(added, std::move(task));
  added->start();
}

void Worker::retire(Task& task) {
  loop.post([this, &task] { tasks_.erase(&task); });
}

Visit& Worker::take_visit() {
  if (idle_visits_.empty()) return *visits_.emplace_back(std::make_unique<Visit>(*this));
  Visit& visit = *idle_visits_.back();
  idle_visits_.pop_back();
  return visit;
}

}  // namespace bloomgate::gateway
