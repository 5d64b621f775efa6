#include <fmt/chrono.h>
#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "admin/health.hpp"
#include "admin/key_spelling.hpp"
#include "admin/modes.hpp"
#include "admin/readiness.hpp"
#include "admin/report.hpp"

namespace bloomgate::admin {
namespace {

std::string time_text(WallTime time) {
  return fmt::format("{:%Y-%m-%dT%H:%M:%S}Z", fmt::gmtime(std::chrono::system_clock::to_time_t(time)));
}

Json named_counts(std::span<const std::string_view> names, std::span<const Counter> counts) {
  Json object = Json::object();
  for (std::size_t i = 0; i < names.size(); ++i) object[std::string(names[i])] = counts[i].value();
  return object;
}

Json histogram_json(const Histogram& histogram) {
  Json buckets = Json::array();
  for (const Counter& bucket : histogram.buckets) buckets.push_back(bucket.value());
  return {{"buckets", buckets}, {"total_s", to_seconds(Duration(histogram.total_nanoseconds.value()))}};
}

Json traffic_json(const gateway::Traffic& traffic) {
  return {{"outcomes", named_counts(gateway::kOutcomeNames, traffic.outcomes)},
          {"events", named_counts(gateway::kEventNames, traffic.events)},
          {"server_errors", traffic.server_errors.value()},
          {"latency", histogram_json(traffic.latency)}};
}

Json health_json(const Health& health) {
  Json problems = Json::array();
  for (const Check& check : health.checks) {
    if (check.problem.empty()) continue;
    problems.push_back({{"kind", check.kind}, {"level", name_of(check.level)}, {"text", check.problem}});
  }
  return {{"level", name_of(health.level)}, {"summary", health.summary}, {"problems", problems}};
}

Json filter_json(const KeySetReport& keys) {
  const keyset::WatchStatus& status = keys.status;
  Json load;
  if (status.load) load = {{"keys_loaded", status.load->keys_loaded}, {"keys_expected", status.load->keys_expected}};
  return {{"table", keys.spec.source.table},
          {"columns", keys.spec.source.columns},
          {"key_type", describe(status.key_types)},
          {"feed", keys.spec.has_feed ? "trigger" : "none"},
          {"kind", keyset::name_of(keys.spec.filter)},
          {"state", name_of(status.state)},
          {"setup_fault", status.setup_fault},
          {"keys", status.keys},
          {"capacity", status.capacity},
          {"bytes", status.bytes},
          {"fill", status.fill},
          {"estimated_false_positive_rate", status.estimated_false_positive_rate},
          {"target_false_positive_rate", keys.spec.false_positive_rate},
          {"load", load},
          {"last_verification", status.last_verification ? verification_json(*status.last_verification) : Json()},
          {"next_rebuild", status.next_rebuild ? Json(time_text(*status.next_rebuild)) : Json()},
          {"builds_passed", status.builds_passed},
          {"builds_failed", status.builds_failed}};
}

Json protection_json(const KeySetReport& keys, const std::string& why_not, const Health& health) {
  return {{"name", keys.name},
          {"health", health_json(health)},
          {"protecting", why_not.empty()},
          {"why_not", why_not},
          {"filter", filter_json(keys)}};
}

std::vector<std::string> tables_of(const keyset::WatchSpec& watch) {
  std::vector<std::string> tables;
  for (const postgres::Source& source : watch.sources()) {
    if (std::ranges::count(tables, source.table) == 0) tables.push_back(source.table);
  }
  return tables;
}

Json readiness_json(const gateway::Traffic& observed) {
  const Readiness found = judge_readiness(observed);
  return {{"verdict", found.verdict},
          {"text", found.text},
          {"requests", found.requests},
          {"compared", found.compared},
          {"after_writes", found.after_writes}};
}

Json switches_json(const gateway::ModeSwitches& switches) {
  Json list = Json::array();
  for (const auto& [route, made] : switches.by_route) {
    if (!made.is_lifted())
      list.push_back({{"route", route}, {"mode", name_of(made.mode)}, {"time", time_text(made.time)}});
  }
  return list;
}

Json other_replicas_json(const ModeReport& report) {
  Json list = Json::array();
  for (const auto& [name, other] : report.others) {
    Json modes = Json::object();
    for (const auto& [route, mode] : other.modes) modes[route] = name_of(mode);
    list.push_back({{"name", name}, {"heard_s_ago", to_seconds(steady_now() - other.heard)}, {"modes", modes}});
  }
  return list;
}

Json route_json(const Report& report, std::size_t index, const Health& health) {
  const gateway::RouteStatus& route = report.gateway.routes[index];
  const KeySetReport& keys = report.route_keys[index];
  Json disagreements = Json::array();
  for (const gateway::Disagreement& seen : route.disagreements) {
    disagreements.push_back({{"time", time_text(seen.time)},
                             {"path", seen.path},
                             {"expected", seen.expected},
                             {"origin_status", seen.origin_status},
                             {"field", seen.field}});
  }
  Json outdated_hits = Json::array();
  for (const gateway::OutdatedHit& hit : route.outdated_hits) {
    outdated_hits.push_back({{"time", time_text(hit.time)}, {"path", hit.path}, {"field", hit.field}});
  }
  Json advice = Json::array();
  for (const gateway::CacheAdvice& each : route.cache_advice) {
    advice.push_back({{"kind", each.kind_name()},
                      {"name", each.name},
                      {"effect", each.bypasses ? "bypass" : "split"},
                      {"lost_hits", each.lost_hits},
                      {"same_answers", each.same},
                      {"different_answers", each.differed},
                      {"mend", each.mend()}});
  }
  Json json = protection_json(keys, why_not_protecting(route, keys, report.feed), health);
  json.update({{"host", route.settings.host},
               {"path", route.settings.path},
               {"tables", tables_of(route.settings.watch)},
               {"source", route.settings.watch.query.empty() ? "upstream" : "postgres"},
               {"mode", name_of(route.mode)},
               {"configured_mode", name_of(route.settings.mode)}});
  json.update(traffic_json(route.traffic));
  json.update({{"recent", traffic_json(report.last_10_seconds.of(route.settings.name))},
               {"bypasses", route.bypasses},
               {"bypassing_headers", route.bypassing_headers},
               {"readiness", route.mode == gateway::Mode::observe
                                 ? readiness_json(report.since_configured.of(route.settings.name))
                                 : Json()},
               {"disagreements", disagreements},
               {"why_not_storing", route.not_storing},
               {"cache_advice", advice},
               {"outdated_hits", outdated_hits},
               {"exceptions", route.exceptions}});
  return json;
}

Json backends_json(const std::vector<http::BackendStatus>& backends) {
  Json list = Json::array();
  for (const http::BackendStatus& each : backends) {
    list.push_back({{"upstream", each.upstream},
                    {"url", each.url},
                    {"up", each.problem.empty()},
                    {"why_not", each.problem},
                    {"answers", each.answers},
                    {"failures", each.failures},
                    {"ejections", each.ejections}});
  }
  return list;
}

Json feed_json(const keyset::FeedStatus& feed) {
  return {{"in_use", feed.in_use},
          {"up", feed.up},
          {"why_not", feed.why_not},
          {"polls", feed.polls},
          {"failed_polls", feed.failed_polls},
          {"changes", feed.changes},
          {"last_poll_age_s", feed.last_poll_age ? Json(to_seconds(*feed.last_poll_age)) : Json()},
          {"round_trip_s", to_seconds(feed.round_trip)},
          {"why_slow", feed.why_slow},
          {"round_trips", histogram_json(feed.round_trips)},
          {"log_rows", feed.log_rows},
          {"log_bytes", feed.log_bytes}};
}

}  // namespace

std::string why_not_protecting(const KeySetReport& keys, const keyset::FeedStatus& feed) {
  const keyset::WatchStatus& status = keys.status;
  if (status.state != keyset::State::protecting) {
    return status.why_not.empty() ? fmt::format("the filter is {}", name_of(status.state)) : status.why_not;
  }
  return keys.spec.has_feed && !feed.up ? "the change feed is down: " + feed.why_not : "";
}

std::string why_not_protecting(const gateway::RouteStatus& route, const KeySetReport& keys,
                               const keyset::FeedStatus& feed) {
  if (!route.fault.empty()) return route.fault;
  if (route.mode == gateway::Mode::off) return "its mode is off, so every request is forwarded";
  if (route.mode == gateway::Mode::observe) return "its mode is observe, so every request is forwarded";
  const std::string reason = why_not_protecting(keys, feed);
  return reason.empty() ? route.not_protecting : reason;
}

Json verification_json(const keyset::Verification& verification) {
  return {{"table", verification.table},
          {"passed", verification.passed},
          {"failure", verification.failure},
          {"reason", verification.reason},
          {"from_shared", verification.from_shared},
          {"rows_counted", verification.rows_counted},
          {"keys_loaded", verification.keys_loaded},
          {"keys_sampled", verification.keys_sampled},
          {"samples_missing", verification.samples_missing},
          {"finished_at", time_text(verification.finished_at)},
          {"took_s", to_seconds(verification.took)}};
}

Json status_json(const Report& report) {
  const Judgement judgement = judge(report);
  const gateway::Status& gateway = report.gateway;
  Json routes = Json::array();
  for (std::size_t i = 0; i < gateway.routes.size(); ++i) {
    routes.push_back(route_json(report, i, judgement.routes[i]));
  }
  Json key_sets = Json::array();
  for (std::size_t i = 0; i < report.key_sets.size(); ++i) {
    const KeySetReport& keys = report.key_sets[i];
    key_sets.push_back(protection_json(keys, why_not_protecting(keys, report.feed), judgement.key_sets[i]));
  }
  Json unrouted = traffic_json(gateway.unrouted);
  unrouted["recent"] = traffic_json(report.last_10_seconds.unrouted);
  Json bounds = Json::array();
  for (const Duration bound : Histogram::kBounds) bounds.push_back(to_seconds(bound));

  return {{"version", BLOOMGATE_VERSION},
          {"health", health_json(judgement.replica)},
          {"replica", report.modes.replica},
          {"other_replicas", other_replicas_json(report.modes)},
          {"switches", switches_json(report.modes.switches)},
          {"ready", report.phase == Phase::ready},
          {"draining", report.phase == Phase::draining},
          {"uptime_s", to_seconds(report.time - report.started_at)},
          {"refused_config", report.refused_config},
          {"connections", gateway.connections},
          {"keys_checked", report.keys_checked},
          {"routes", routes},
          {"key_sets", key_sets},
          {"unrouted", unrouted},
          {"recent_s", to_seconds(report.last_10_seconds.length)},
          {"backends", backends_json(gateway.backends)},
          {"feed", feed_json(report.feed)},
          {"memory", {{"bytes", gateway.memory_bytes}, {"entries", gateway.memory_entries}}},
          {"redis",
           {{"in_use", gateway.has_redis},
            {"up", gateway.has_redis && gateway.redis_problem.empty()},
            {"why_not", gateway.redis_problem}}},
          {"bucket_bounds_s", bounds}};
}

}  // namespace bloomgate::admin
