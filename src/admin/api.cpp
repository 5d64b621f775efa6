#include "admin/api.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <optional>
#include <utility>

#include "admin/endpoints.hpp"
#include "base/log.hpp"
#include "http/server.hpp"
#include "net/listener.hpp"

namespace bloomgate::admin {
namespace {

constexpr http::ServerLimits kLimits{.max_connections = 1024};

}  // namespace

class Api::Impl final : public http::Server::Handler {
 public:
  Impl(net::Loop& loop, const std::string& connection_string, gateway::Gateway& gateway, keyset::Registry& registry,
       ConfigReloader reload_config)
      : replica{loop, gateway, registry, std::move(reload_config), {loop, gateway, registry, connection_string}},
        server(loop, *this, kLimits, open_connections),
        ticker_(loop, [this] { tick(); }) {
    ticker_.expire_after(1s);
  }

  void on_request(http::Exchange& exchange) override {
    answering_refusals(exchange, [&] { dispatch(exchange); });
  }

  std::atomic<std::size_t> open_connections{0};
  std::string token;
  Replica replica;
  http::Server server;
  net::SharedDescriptor listening;  // until the listener has it
  std::optional<net::Listener> listener;

 private:
  void dispatch(http::Exchange& exchange) {
    const http::Request& request = exchange.request();
    const auto endpoint = std::ranges::find(endpoints(), request.path(), &Endpoint::path);
    const bool exists = endpoint != endpoints().end();
    admit(request, token, exists ? endpoint->access : Access::guarded);
    if (!exists) throw Refusal(404, "no such endpoint; /openapi.json lists them");
    if (endpoint->method != (request.is_head() ? "GET" : request.method)) {
      const std::string_view allowed = endpoint->method == "GET" ? "GET, HEAD" : endpoint->method;
      throw Refusal(405, fmt::format("use {}", endpoint->method), fmt::format("Allow: {}\r\n", allowed));
    }
    if (request.has_body() && !endpoint->takes_body) {
      throw Refusal(400, "this endpoint takes no body; parameters go in the query string");
    }
    // An open endpoint reads no parameter, and health checkers like to add their own.
    const std::string_view query = endpoint->access == Access::open ? "" : request.query();
    endpoint->handle({replica, exchange, Parameters(query, endpoint->parameters)});
  }

  void tick() {
    replica.history.record(replica.gateway.status(), steady_now());
    // An idle reader would keep a replaced filter's memory.
    for (const auto& set : replica.key_sets) set->reader.refresh();
    ticker_.expire_after(1s);
  }

  net::Timer ticker_;
};

Api::Api(net::Loop& loop, net::SharedDescriptor listening, const Deployment& deployment, gateway::Gateway& gateway,
         keyset::Registry& registry, ConfigReloader reload_config)
    : impl_(std::make_unique<Impl>(loop, deployment.connection_string, gateway, registry, std::move(reload_config))) {
  impl_->listening = std::move(listening);
  deploy(deployment);
}

Api::~Api() = default;

void Api::start_accepting() {
  impl_->listener.emplace(
      impl_->replica.loop, std::exchange(impl_->listening, {}),
      [&server = impl_->server](const net::Accepted& client) { server.serve(client, nullptr); },
      net::DescriptorUse::essential);
}

void Api::deploy(const Deployment& deployment) {
  Replica& replica = impl_->replica;
  // The old watches go last, so that the filters which stay are not dropped in between.
  std::vector<std::shared_ptr<KeySet>> key_sets;
  key_sets.reserve(deployment.key_sets.size());
  for (const KeySetSettings& settings : deployment.key_sets) {
    key_sets.push_back(std::make_shared<KeySet>(settings, replica.registry.watch(settings.watch), replica.loop));
  }
  replica.key_sets = std::move(key_sets);
  impl_->token = deployment.token;
  replica.modes.note_new_config();
  replica.configured_at = wall_now();
  replica.history.mark(replica.gateway.status(), steady_now());
}

void Api::set_refused_config(std::string reason) {
  impl_->replica.refused_config = std::move(reason);
}

void Api::merge_switches(const gateway::ModeSwitches& switches) {
  impl_->replica.modes.merge(switches);
}

void Api::set_ready(std::function<void()> done) {
  impl_->replica.modes.when_loaded([&phase = impl_->replica.phase, done = std::move(done)] {
    if (phase != Phase::starting) return;
    phase = Phase::ready;
    log::info("ready");
    done();
  });
}

void Api::set_draining() {
  impl_->replica.phase = Phase::draining;
}

void Api::close(std::function<void()> done) {
  impl_->listener.reset();
  impl_->server.drain(std::move(done));
}

}  // namespace bloomgate::admin
