#include "admin/endpoints.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "admin/assets.hpp"
#include "admin/explanation.hpp"
#include "admin/key_spelling.hpp"
#include "admin/modes.hpp"
#include "base/log.hpp"

namespace bloomgate::admin {
namespace {

// For callbacks that run on other threads.
void reply_on_loop(net::Loop& loop, http::Exchange& exchange, int status, Json body) {
  loop.post([&exchange, status, body = std::move(body)] { reply(exchange, status, body); });
}

keyset::Registry::Delivered reply_when_delivered(const Call& call) {
  return [&loop = call.replica.loop, &exchange = call.exchange](const keyset::Delivery& delivery) {
    reply_on_loop(loop, exchange, 200, {{"everywhere", delivery.everywhere}, {"failure", delivery.failure}});
  };
}

std::string known_names(const Replica& replica) {
  std::vector<std::string_view> names;
  names.reserve(replica.key_sets.size());
  for (const auto& set : replica.key_sets) names.push_back(set->settings.name);
  return names.empty() ? "the config has none" : fmt::format("the config has \"{}\"", fmt::join(names, "\", \""));
}

std::shared_ptr<KeySet> key_set_named(const Replica& replica, const std::string& name) {
  for (const auto& set : replica.key_sets) {
    if (set->settings.name == name) return set;
  }
  throw Refusal(404, fmt::format("no route or key set is named \"{}\"; {}", name, known_names(replica)));
}

void require_key(const KeySet& set) {
  if (!set.settings.watch.keys.has_key())
    throw Refusal(400, fmt::format("{} is a list, and has no keys", set.settings.name));
}

// Null stands for all.
std::shared_ptr<KeySet> chosen_route(const Call& call) {
  const auto name = call.parameters.find("route");
  return name ? key_set_named(call.replica, *name) : nullptr;
}

Report report_on(const Replica& replica) {
  Report report{.phase = replica.phase,
                .started_at = replica.started_at,
                .configured_at = replica.configured_at,
                .time = wall_now(),
                .refused_config = replica.refused_config,
                .keys_checked = replica.key_checker.keys_checked(),
                .gateway = replica.gateway.status(),
                .modes = replica.modes.report(),
                .feed = replica.registry.feed_status()};
  report.last_10_seconds = replica.history.last(10s, report.gateway, steady_now());
  report.since_configured = replica.history.since_mark(report.gateway, steady_now());
  report.last_minute = replica.history.last(TrafficHistory::kLength, report.gateway, steady_now());
  for (const gateway::RouteStatus& route : report.gateway.routes) {
    report.route_keys.push_back(
        {route.settings.name, route.settings.watch.keys, replica.registry.status(*route.watch)});
    if (!route.fault.empty()) report.route_keys.back().status.setup_fault = route.fault;
  }
  for (const auto& set : replica.key_sets) {
    if (std::ranges::count(report.route_keys, set->settings.name, &KeySetReport::name) > 0) continue;
    report.key_sets.push_back({set->settings.name, set->settings.watch.keys, replica.registry.status(*set->watch)});
  }
  return report;
}

void health(const Call& call) {
  reply(call.exchange, 200, {{"status", "ok"}});
}

void readiness(const Call& call) {
  const Phase phase = call.replica.phase;
  if (phase == Phase::ready) return reply(call.exchange, 200, {{"status", "ready"}});
  reply(call.exchange, 503, {{"status", phase == Phase::starting ? "starting" : "draining"}});
}

void status(const Call& call) {
  reply(call.exchange, 200, status_json(report_on(call.replica)));
}

void metrics(const Call& call) {
  reply(call.exchange, 200, "text/plain; version=0.0.4; charset=utf-8", metrics_text(report_on(call.replica)));
}

void asset(const Call& call) {
  const Asset& found = asset_at(call.exchange.request().path());
  reply(call.exchange, 200, found.content_type, found.content);
}

void explain(const Call& call) {
  const auto done = [&loop = call.replica.loop, &exchange = call.exchange](const gateway::Explanation& found) {
    reply_on_loop(loop, exchange, 200, explanation_json(found));
  };
  call.replica.gateway.explain(request_to_explain(call), call.exchange.peer().address, done);
}

void rebuild(const Call& call) {
  const bool wait = call.parameters.flag("wait");
  const auto route = chosen_route(call);
  const auto watch = route ? route->watch : nullptr;
  log::info("admin: rebuild of {}", route ? route->settings.name : "every filter");
  if (!wait) {
    call.replica.registry.rebuild(watch);
    return reply(call.exchange, 202, {{"status", "rebuilding"}});
  }
  const auto done = [&loop = call.replica.loop, &exchange = call.exchange](const auto& verifications) {
    const bool passed = std::ranges::all_of(verifications, &keyset::Verification::passed);
    Json reports = Json::array();
    for (const keyset::Verification& verification : verifications) reports.push_back(verification_json(verification));
    reply_on_loop(loop, exchange, passed ? 200 : 500, {{"passed", passed}, {"reports", reports}});
  };
  call.replica.registry.rebuild(watch, done);
}

std::string why_not_a_key(const std::vector<std::string>& given, const std::vector<std::string>& columns,
                          std::span<const postgres::KeyType> types) {
  if (given.size() != columns.size()) {
    return fmt::format("this route's key is made of {}, so it takes {} {}, not {}", fmt::join(columns, " and "),
                       columns.size(), columns.size() == 1 ? "value" : "values", given.size());
  }
  return fmt::format("\"{}\" is not a key of this route, whose {} must be of type {}", fmt::join(given, ", "),
                     fmt::join(columns, ", "), describe(types));
}

std::optional<std::string> key_to_purge(const Call& call, KeySet* route) {
  const std::vector<std::string> given = call.parameters.all("key");
  if (given.empty()) return std::nullopt;
  if (route == nullptr) throw Refusal(400, "a key needs a route");
  require_key(*route);
  const auto types = route->reader.key_types();
  if (types.empty()) throw Refusal(503, "the key's type is unknown until PostgreSQL has answered");
  const std::vector<std::string_view> parts(given.begin(), given.end());
  std::string key;
  if (append_canonical_key(parts, types, key) != Spelling::understood) {
    throw Refusal(400, why_not_a_key(given, route->settings.watch.keys.source.columns, types));
  }
  return key;
}

void purge(const Call& call) {
  const auto route = chosen_route(call);
  std::optional<std::string> key = key_to_purge(call, route.get());
  log::info("admin: purge of {}{}", key ? "one key of " : "", route ? route->settings.name : "every route");
  call.replica.registry.purge(route ? route->watch : nullptr, std::move(key), reply_when_delivered(call));
}

void set_mode(const Call& call) {
  const std::string wanted = call.parameters.require("mode");
  const auto mode = parse_mode(wanted);
  if (!mode && wanted != "config") {
    throw Refusal(400, fmt::format("mode must be {}, or config to lift a switch", fmt::join(kModeNames, ", ")));
  }
  const auto route = chosen_route(call);
  const std::string name = route ? route->settings.name : "";
  const auto is_it = [&name](const gateway::RouteStatus& each) { return each.settings.name == name; };
  if (route && std::ranges::none_of(call.replica.gateway.status().routes, is_it)) {
    throw Refusal(400, fmt::format("{} is a key set, and only a route has a mode", name));
  }
  log::info("admin: switch of {} to {}", route ? name : "every route", wanted);
  call.replica.modes.set(name, mode, [&exchange = call.exchange](const keyset::Delivery& delivery, bool is_stored) {
    reply(exchange, 200, {{"everywhere", delivery.everywhere}, {"stored", is_stored}, {"failure", delivery.failure}});
  });
}

void reload_config(const Call& call) {
  call.replica.reload_config([&exchange = call.exchange](const std::string& refusal) {
    if (!refusal.empty()) return reply(exchange, Refusal(400, refusal));
    reply(exchange, 200, {{"status", "reloaded"}});
  });
}

std::shared_ptr<KeySet> key_set_for(const Replica& replica, const KeyBatch& batch) {
  if (batch.key_set) return key_set_named(replica, *batch.key_set);
  if (replica.key_sets.size() == 1) return replica.key_sets.front();
  throw Refusal(400, "key_set is required; " + known_names(replica));
}

void check_keys(const Call& call) {
  const bool confirm = call.parameters.flag("confirm");
  auto on_body = [&replica = call.replica, &exchange = call.exchange, confirm](const std::string& body) {
    answering_refusals(exchange, [&] {
      KeyBatch batch = KeyBatch::parse(body);
      auto set = key_set_for(replica, batch);
      require_key(*set);
      replica.key_checker.check(exchange, std::move(set), std::move(batch), confirm);
    });
  };
  http::read_body(call.exchange, KeyBatch::kMaxBodyBytes, on_body);
}

std::vector<Endpoint> list_endpoints() {
  std::vector<Endpoint> all{
      {"GET", "/healthz", health, {}, Access::open},
      {"GET", "/readyz", readiness, {}, Access::open},
      {"GET", "/status", status},
      {"GET", "/metrics", metrics},
      {"GET", "/explain", explain, {"url", "header", "method"}},
      {"POST", "/reload", rebuild, {"route", "wait"}},
      {"POST", "/purge", purge, {"route", "key"}},
      {"POST", "/mode", set_mode, {"route", "mode"}},
      {"POST", "/config/reload", reload_config},
      {"POST", "/keys/check", check_keys, {"confirm"}, Access::guarded, true},
      {"GET", "/openapi.json", asset},
  };
  for (const Asset& file : page_files()) all.push_back({"GET", file.path, asset, {}, Access::open});
  return all;
}

}  // namespace

const std::vector<Endpoint>& endpoints() {
  static const std::vector<Endpoint> all = list_endpoints();
  return all;
}

}  // namespace bloomgate::admin
