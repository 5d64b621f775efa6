#include "gateway/worker.hpp"

#include <pthread.h>

#include "base/log.hpp"
#include "gateway/not_found/absence_audit.hpp"
#include "gateway/request/enforced_request.hpp"
#include "gateway/request/observation.hpp"
#include "gateway/request/preload.hpp"
#include "gateway/upstream/forward.hpp"

namespace bloomgate::gateway {
namespace {

constexpr Duration kTick = 1s;

}  // namespace

void Task::finish() {
  owner_.retire(*this);
}

RouteTask::RouteTask(Worker& worker, WorkerRoute& route)
    : Task(worker), worker_(worker), route_(route.shared_from_this()) {}

void RouteTask::pass_fence(keyset::Fence::Waiter& waiter) {
  route_->route->has_feed() ? worker_.fence.wait(waiter, steady_now()) : waiter.on_fence(true);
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
  origin.configure(http::share_for_one_of(shared.threads, settings().origin), plan_->origin_tls);
  server_->set_limits(settings().clients);
  std::vector<std::shared_ptr<WorkerRoute>> routes;
  routes.reserve(plan_->routes.size());
  for (const auto& route : plan_->routes) routes.push_back(std::make_shared<WorkerRoute>(route, loop, index_));
  router.assign(std::move(routes));
  if (index_ != 0) return;
  for (const auto& route : router.routes()) {
    if (route->settings.preload && !route->route->learned->has_preloaded) preload(*this, *route);
  }
}

void Worker::tick() {
  const Instant now = steady_now();
  for (const auto& route : router.routes()) {
    route->reader.refresh();
    audit_rejected_key(*this, *route, now);
  }
  choose_route_to_audit(now);
  ticker_.expire_at(now + kTick);
}

// The routes that have hits take turns. Without a feed, nothing tells an outdated entry from one that may be.
void Worker::choose_route_to_audit(Instant now) {
  constexpr Rate kAudits{1, 2};
  const auto& routes = router.routes();
  for (std::size_t tried = 0; tried < routes.size(); ++tried) {
    WorkerRoute& route = *routes[(audited_route_ + 1 + tried) % routes.size()];
    if (!route.had_hit || route.wants_hit_to_audit || !route.route->has_feed()) continue;
    if (!shared.hit_audit_budget.try_take(kAudits, now)) return;
    route.had_hit = false;
    route.wants_hit_to_audit = true;
    audited_route_ += 1 + tried;
    return;
  }
}

// Step one of a request's life: which route, if any, guards it. request/decision.cpp has the rest.
void Worker::on_request(http::Exchange& exchange) {
  const http::Request& request = exchange.request();
  const Match& match = router.match(request, request.target);
  if (plan_->rate_limiter && !limits_misses()) {
    const Duration wait = charge(exchange);
    if (wait > 0s) return reply_limited(exchange, match.form > KeyForm::sub_path ? match.route : nullptr, wait);
  }
  if (match.route == nullptr) return proxy(*this, exchange, nullptr);
  if (match.route->route->mode.load(std::memory_order_relaxed) == Mode::observe) return observe(*this, exchange, match);
  take_request().start(exchange, match);
}

void Worker::on_answered(const http::Answered& answered) {
  const Outcome outcome = answered.outcome == 0 ? Outcome::error : static_cast<Outcome>(answered.outcome - 1);
  Traffic& traffic = (answered.context != nullptr ? *static_cast<RouteCounters*>(answered.context) : unrouted_).traffic;
  traffic.outcomes[static_cast<std::size_t>(outcome)].add();
  if (answered.status >= 500 && answered.outcome != 0 && outcome != Outcome::shed) traffic.server_errors.add();
  traffic.latency.record(answered.elapsed);
  if (!log::access_enabled()) return;
  const http::Request& request = answered.request;
  const std::string client = http::client_address(request, answered.peer, settings().trusted_proxies).to_string();
  log::write({client, request.method.empty() ? "-" : request.method, request.target.empty() ? "-" : request.path(),
              name_of(outcome), answered.status, to_seconds(answered.elapsed)});
}

http::Sender Worker::sender_of(const http::Request& request, const http::Peer& peer) const {
  const auto& proxies = settings().trusted_proxies;
  const bool is_trusted = http::is_among(peer.address, proxies);
  const net::Address client = is_trusted ? http::client_address(request, peer, proxies) : peer.address;
  const http::AddressClass client_class = http::class_of(client);
  return {peer.address_text, peer.secure, is_trusted, client_class,
          http::claimed_class_of(request.fields).value_or(client_class)};
}

net::Address Worker::client_of(const http::Exchange& exchange) const {
  return http::client_address(exchange.request(), exchange.peer(), settings().trusted_proxies);
}

bool Worker::needs_fence(const WorkerRoute& route, Instant now) {
  const Duration max_staleness = route.settings.max_staleness;
  return route.route->has_feed() && (max_staleness == Duration::zero() || !fence.is_recent(now, max_staleness));
}

Duration Worker::charge(const http::Exchange& exchange) {
  return plan_->rate_limiter ? plan_->rate_limiter->charge(client_of(exchange), steady_now()) : 0s;
}

bool Worker::would_pass(const http::Request& request, const http::Peer& peer) {
  const net::Address client = http::client_address(request, peer, settings().trusted_proxies);
  return !plan_->observing_limiter || plan_->observing_limiter->charge(client, steady_now()) == 0s;
}

void Worker::spawn(std::unique_ptr<Task> task) {
  Task* const added = task.get();
  tasks_.emplace(added, std::move(task));
  added->start();
}

void Worker::retire(Task& task) {
  loop.post([this, &task] { tasks_.erase(&task); });
}

EnforcedRequest& Worker::take_request() {
  if (idle_requests_.empty()) return *requests_.emplace_back(std::make_unique<EnforcedRequest>(*this));
  EnforcedRequest& request = *idle_requests_.back();
  idle_requests_.pop_back();
  return request;
}

}  // namespace bloomgate::gateway
