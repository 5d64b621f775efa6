#include "gateway/gateway.hpp"

#include <latch>

#include "gateway/request/explain.hpp"
#include "gateway/worker.hpp"
#include "keyset/registry.hpp"

namespace bloomgate::gateway {
namespace {

std::shared_ptr<Route> find_route(const Plan* plan, const std::string& name) {
  if (plan == nullptr) return nullptr;
  const auto found = std::ranges::find(plan->routes, name, [](const auto& route) { return route->settings.name; });
  return found == plan->routes.end() ? nullptr : *found;
}

// Keeps what a reload has no reason to forget.
void carry_over(const Route& old, Route& route) {
  const RouteSettings& was = old.settings;
  const RouteSettings& is = route.settings;
  if (was.mode == is.mode) route.mode = old.mode.load();
  if (was.watch == is.watch) route.watch = old.watch;
  if (old.definition != route.definition) return;
  route.needs_preload = !was.preload;
  if (was.not_found == is.not_found && was.reveal_existence == is.reveal_existence) route.lessons = old.lessons;
}

}  // namespace

struct Gateway::Impl {
  Impl(const Settings& settings, keyset::Registry& registry) : shared(registry, settings) {}

  std::shared_ptr<const Plan> make_plan(const Settings& settings) {
    auto made = std::make_shared<Plan>();
    made->settings = settings;
    if (settings.tls) made->listener_tls = net::make_server_tls(*settings.tls);
    made->origin_tls = http::client_tls_for(settings.origin);
    if (settings.rate_limit) made->rate_limiter = std::make_unique<RateLimiter>(settings.rate_limit->rate);
    for (const RouteSettings& route : settings.routes) made->routes.push_back(std::make_shared<Route>(route, settings));

    const auto current = plan.get();
    for (const auto& route : made->routes) {
      if (const auto old = find_route(current.get(), route->settings.name)) carry_over(*old, *route);
      if (!route->watch) route->watch = shared.registry.watch(route->settings.watch);
      auto& kept = counters[route->settings.name];
      if (!kept) kept = std::make_shared<std::deque<RouteCounters>>(shared.threads);
      route->counters = kept;
    }
    return made;
  }

  // One listener deals connections out in turn, which spreads even a few long-lived ones evenly.
  void deal(const net::Accepted& accepted) {
    Worker& worker = *workers[next_worker++ % workers.size()];
    if (&worker == workers.front().get()) return worker.serve(accepted);
    worker.loop.post([&worker, accepted] { worker.serve(accepted); });
  }

  SharedState shared;
  // By route name. None is ever dropped, since a request may outlast its route.
  std::map<std::string, std::shared_ptr<std::deque<RouteCounters>>> counters;
  Published<Plan> plan;
  std::vector<std::unique_ptr<Worker>> workers;
  std::unique_ptr<net::Listener> listener;  // on the first worker
  std::size_t next_worker = 0;
  std::uint16_t port = 0;
};

Gateway::Gateway(const Settings& settings, keyset::Registry& registry)
    : impl_(std::make_unique<Impl>(settings, registry)) {
  Impl& self = *impl_;
  self.plan.set(self.make_plan(settings));
  for (std::size_t i = 0; i < settings.threads; ++i) {
    self.workers.push_back(std::make_unique<Worker>(self.shared, i, self.plan.get()));
  }
  self.listener = std::make_unique<net::Listener>(self.workers.front()->loop, settings.listen,
                                                  [&self](const net::Accepted& accepted) { self.deal(accepted); });
  self.port = self.listener->port();
  for (const auto& worker : self.workers) worker->start();
}

Gateway::~Gateway() {
  for (const auto& worker : impl_->workers) worker->stop();
}

void Gateway::apply(const Settings& settings) {
  const auto plan = impl_->make_plan(settings);
  impl_->plan.set(plan);
  // A request that follows the reload must meet the new routes, whichever worker it reaches.
  const auto adopted = std::make_shared<std::latch>(static_cast<std::ptrdiff_t>(impl_->workers.size()));
  for (const auto& worker : impl_->workers) {
    worker->loop.post([&worker = *worker, plan, adopted] {
      worker.adopt(plan);
      adopted->count_down();
    });
  }
  adopted->wait();
}

void Gateway::drain(std::function<void()> done) {
  impl_->workers.front()->loop.post([&self = *impl_, done = std::move(done)] {
    self.listener.reset();
    const auto busy = std::make_shared<std::atomic<std::size_t>>(self.workers.size());
    for (const auto& worker : self.workers) {
      worker->loop.post([&worker = *worker, busy, done] {
        worker.drain([busy, done] {
          if (--*busy == 0) done();
        });
      });
    }
  });
}

std::uint16_t Gateway::port() const {
  return impl_->port;
}

Status Gateway::status() const {
  Status status;
  const auto plan = impl_->plan.get();
  for (const auto& route : plan->routes) {
    RouteStatus& report = status.routes.emplace_back();
    report.settings = route->settings;
    report.mode = route->mode;
    report.watch = route->watch;
    report.not_protecting = route->lessons->why_not_protecting();
    report.exceptions = route->lessons->book().get()->exceptions.size();
    for (const RouteCounters& counters : *route->counters) counters.add_to(report);
  }
  for (const auto& worker : impl_->workers) status.unrouted.add(worker->unrouted());
  const cache::Store& store = impl_->shared.store;
  const cache::Usage usage = store.usage();
  status.connections = impl_->shared.connections;
  status.memory_bytes = usage.memory_bytes;
  status.memory_entries = usage.memory_entries;
  status.has_redis = store.has_redis();
  status.redis_problem = store.redis_problem();
  return status;
}

bool Gateway::set_mode(const std::string& route, Mode mode) {
  const auto found = find_route(impl_->plan.get().get(), route);
  if (found) found->mode = mode;
  return found != nullptr;
}

void Gateway::explain(http::Request request, std::function<void(Explanation)> done) {
  Worker& worker = *impl_->workers.front();
  worker.loop.post([&worker, request = std::move(request), done = std::move(done)]() mutable {
    gateway::explain(worker, std::move(request), std::move(done));
  });
}

}  // namespace bloomgate::gateway
