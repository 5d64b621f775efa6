#include "gateway/gateway.hpp"

#include <latch>
#include <mutex>

#include "gateway/not_found/warm_up.hpp"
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

void set_tables(const Plan& plan, const TableStates& tables) {
  for (const auto& route : plan.routes) {
    const auto state = tables.find(route->settings.name);
    if (state != tables.end()) route->table.set(std::make_shared<TableState>(state->second));
  }
}

// Keeps what a reload has no reason to forget.
void carry_over(const Route& old, Route& route) {
  const RouteSettings& was = old.settings;
  const RouteSettings& is = route.settings;
  if (was.watch == is.watch) route.watch = old.watch;
  if (old.definition != route.definition) return;
  route.learned = old.learned;
  route.advisors = old.advisors;
  if (was.preload != is.preload) route.learned->has_preloaded = false;
  if (was.not_found == is.not_found && was.reveal_existence == is.reveal_existence) route.not_founds = old.not_founds;
}

}  // namespace

struct Gateway::Impl {
  Impl(const Settings& settings, keyset::Registry& registry) : shared(registry, settings) {}

  std::shared_ptr<const Plan> make_plan(const Settings& settings, const TableStates& tables) {
    auto made = std::make_shared<Plan>();
    made->settings = settings;
    if (settings.tls) made->listener_tls = net::make_server_tls(*settings.tls);
    made->origin_tls = http::client_tls_for(settings.origin);
    for (const RouteSettings& route : settings.routes) made->routes.push_back(std::make_shared<Route>(route, settings));

    const auto current = plan.get();
    if (settings.rate_limit) {
      made->rate_limiter = std::make_unique<RateLimiter>(settings.rate_limit->rate);
      if (settings.rate_limit->misses_only)
        made->observing_limiter = std::make_unique<RateLimiter>(settings.rate_limit->rate);
    }
    for (const auto& route : made->routes) {
      if (const auto old = find_route(current.get(), route->settings.name)) carry_over(*old, *route);
      if (!route->watch) route->watch = shared.registry.watch(route->settings.watch);
      auto& kept = counters[route->settings.name];
      if (!kept) kept = std::make_shared<std::deque<RouteCounters>>(shared.threads);
      route->counters = kept;
    }
    set_tables(*made, tables);
    shared.narrow_lane.configure(settings.narrow_lane);
    return made;
  }

  // With `modes_mutex` held.
  void set_modes(const Plan& of) const {
    for (const auto& route : of.routes) route->mode = switches.mode_of(route->settings);
  }

  void publish(const std::shared_ptr<const Plan>& made) {
    const std::lock_guard lock(modes_mutex);
    set_modes(*made);
    plan.set(made);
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
  std::mutex modes_mutex;
  ModeSwitches switches;
  std::vector<std::unique_ptr<Worker>> workers;
  net::SharedDescriptor listening;          // until the listener has it
  std::unique_ptr<net::Listener> listener;  // on the first worker
  std::size_t next_worker = 0;
  std::uint16_t port = 0;
};

Gateway::Gateway(const Settings& settings, net::SharedDescriptor listening, const TableStates& tables,
                 keyset::Registry& registry, ModeSwitches switches)
    : impl_(std::make_unique<Impl>(settings, registry)) {
  Impl& self = *impl_;
  self.switches = std::move(switches);
  self.publish(self.make_plan(settings, tables));
  for (std::size_t i = 0; i < settings.threads; ++i) {
    self.workers.push_back(std::make_unique<Worker>(self.shared, i, self.plan.get()));
  }
  self.port = net::port_of(listening);
  self.listening = std::move(listening);
  for (const auto& worker : self.workers) worker->start();
}

Gateway::~Gateway() {
  for (const auto& worker : impl_->workers) worker->stop();
  impl_->shared.fills.forget_joiners();
}

void Gateway::start_accepting() {
  net::Loop& loop = impl_->workers.front()->loop;
  loop.post([&self = *impl_, &loop] {
    self.listener = std::make_unique<net::Listener>(loop, std::exchange(self.listening, {}),
                                                    [&self](const net::Accepted& accepted) { self.deal(accepted); });
  });
}

void Gateway::adopt(const net::SharedDescriptor& connection) {
  impl_->workers.front()->loop.post([&self = *impl_, connection] {
    if (const auto accepted = net::accept_passed(connection)) self.deal(*accepted);
  });
}

HintsByRoute Gateway::not_found_hints() const {
  return collect_hints(*impl_->plan.get());
}

void Gateway::learn_not_founds(HintsByRoute hints, WarmedUp done) {
  Worker& worker = *impl_->workers.front();
  worker.loop.post(
      [&worker, hints = std::move(hints), done = std::move(done)] { gateway::learn_not_founds(worker, hints, done); });
}

void Gateway::adopt_exceptions(const HintsByRoute& hints) {
  gateway::adopt_exceptions(*impl_->plan.get(), hints);
}

void Gateway::apply(const Settings& settings, const TableStates& tables) {
  const auto plan = impl_->make_plan(settings, tables);
  impl_->publish(plan);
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

void Gateway::update(const TableStates& tables) {
  set_tables(*impl_->plan.get(), tables);
}

void Gateway::drain(std::function<void()> done, std::optional<http::Replacement> replacement) {
  impl_->workers.front()->loop.post([&self = *impl_, done = std::move(done), replacement = std::move(replacement)] {
    self.listener.reset();
    const auto busy = std::make_shared<std::atomic<std::size_t>>(self.workers.size());
    for (const auto& worker : self.workers) {
      worker->loop.post([&worker = *worker, busy, done, replacement] {
        const auto count_down = [busy, done] {
          if (--*busy == 0) done();
        };
        worker.drain(count_down, replacement);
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
    report.table = route->table.get();
    report.fault = report.table->fault;
    report.not_protecting = route->not_founds->why_not_protecting();
    report.not_storing = route->why_not_storing();
    for (const CacheAdvisor& advisor : *route->advisors) advisor.add_to(report.cache_advice);
    std::erase_if(report.cache_advice, [](const CacheAdvice& advice) { return advice.lost_hits == 0; });
    report.exceptions = route->not_founds->exception_count();
    for (const RouteCounters& counters : *route->counters) counters.add_to(report);
  }
  for (const auto& worker : impl_->workers) status.unrouted.add(worker->unrouted());
  const cache::Store& store = impl_->shared.store;
  const cache::Usage usage = store.usage();
  status.connections = impl_->shared.connections;
  status.memory_bytes = usage.memory_bytes;
  status.memory_entries = usage.memory_entries;
  status.backends = http::backend_statuses(plan->settings.origin);
  status.has_redis = store.has_redis();
  status.redis_problem = store.redis_problem();
  return status;
}

void Gateway::switch_modes(ModeSwitches switches) {
  const std::lock_guard lock(impl_->modes_mutex);
  impl_->switches = std::move(switches);
  impl_->set_modes(*impl_->plan.get());
}

ModeSwitches Gateway::mode_switches() const {
  const std::lock_guard lock(impl_->modes_mutex);
  return impl_->switches;
}

void Gateway::explain(http::Request request, const net::Address& client, std::function<void(Explanation)> done) {
  Worker& worker = *impl_->workers.front();
  worker.loop.post([&worker, request = std::move(request), client, done = std::move(done)]() mutable {
    gateway::explain(worker, std::move(request), client, std::move(done));
  });
}

}  // namespace bloomgate::gateway
