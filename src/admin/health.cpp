#include "admin/health.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "admin/modes.hpp"
#include "admin/report.hpp"
#include "gateway/routing/keys.hpp"

namespace bloomgate::admin {
namespace {

using gateway::Mode;
using gateway::Outcome;
using gateway::RouteStatus;
using gateway::Traffic;

constexpr std::uint64_t kLeastRequestsToJudge = 5;
constexpr double kTolerableShare = 0.05;

std::uint64_t count(const Traffic& traffic, std::initializer_list<Outcome> outcomes) {
  std::uint64_t sum = 0;
  for (const Outcome outcome : outcomes) sum += traffic.of(outcome);
  return sum;
}

// Only the requests that the gateway could not answer by itself count, so that a flood of 404s hides no outage.
std::string too_many(std::uint64_t affected, const Traffic& traffic, std::string_view fate) {
  const std::uint64_t total =
      count(traffic, {Outcome::stale, Outcome::postgres, Outcome::origin, Outcome::bypass, Outcome::narrow,
                      Outcome::observed, Outcome::shed, Outcome::error, Outcome::proxied});
  const bool is_tolerable = static_cast<double>(affected) <= kTolerableShare * static_cast<double>(total);
  if (affected < kLeastRequestsToJudge || is_tolerable) return {};
  return fmt::format("in the last minute, {} of the {} requests that needed the origin or PostgreSQL {}", affected,
                     total, fate);
}

void check_traffic(const Traffic& last_minute, std::vector<Check>& checks) {
  checks.push_back(
      {"failing", Level::critical, "requests are failing",
       too_many(last_minute.server_errors.value() + last_minute.of(Outcome::stale), last_minute, "failed there")});
  checks.push_back({"refusing", Level::warning, "refusing requests",
                    too_many(last_minute.of(Outcome::shed), last_minute, "were refused with 503 for overload")});
}

std::string high_false_positives(const KeySetReport& keys) {
  constexpr double kTolerableFactor = 4;
  const double factor = keys.status.estimated_false_positive_rate / keys.spec.false_positive_rate;
  if (factor <= kTolerableFactor) return {};
  return fmt::format("the filter has outgrown its size, and passes {:.0f} times the absent keys that it should",
                     factor);
}

std::vector<Check> key_set_checks(const KeySetReport& keys, const std::string& why_not) {
  const keyset::WatchStatus& status = keys.status;
  const auto& build = status.last_verification;
  const bool is_first_load = !status.loaded_once && !build && status.setup_fault.empty();
  const bool repeats_fault = !status.setup_fault.empty() && why_not.find(status.setup_fault) != std::string::npos;
  return {{"setup_fault", Level::critical, why_not.empty() ? "not caching" : "not protecting", status.setup_fault},
          {"not_protecting", is_first_load ? Level::warning : Level::critical,
           is_first_load         ? "loading"
           : keys.spec.has_key() ? "not protecting"
                                 : "not caching",
           repeats_fault ? "" : why_not},
          {"rebuild_failed", Level::warning, "the last rebuild failed",
           build && !build->passed ? "the last filter could not be built or verified: " + build->failure : ""},
          {"false_positives", Level::warning, "the filter is too full", high_false_positives(keys)}};
}

// A finding stays listed, but is a problem only for a while, or until a new config may have mended it.
bool still_matters(const auto& findings, const Report& report) {
  return !findings.empty() && findings.front().time > std::max<WallTime>(report.configured_at, report.time - 15min);
}

std::string outdated_hit(const RouteStatus& route, const Report& report) {
  if (!still_matters(route.outdated_hits, report)) return {};
  const gateway::OutdatedHit& hit = route.outdated_hits.front();
  return fmt::format(
      "the audit found the cached answer for {} outdated in {}, which no table in depends_on accounts for", hit.path,
      hit.field);
}

std::string disagreement(const RouteStatus& route, const Report& report) {
  if (!still_matters(route.disagreements, report)) return {};
  return fmt::format("enforcing would have changed {} of the answer for {}", route.disagreements.front().field,
                     route.disagreements.front().path);
}

std::string exceptions(const RouteStatus& route) {
  if (route.exceptions == 0) return {};
  return fmt::format("the origin serves keys that the table lacks ({} so far): see extra_keys and except",
                     route.exceptions);
}

std::string switched(const RouteStatus& route) {
  if (route.mode == route.settings.mode) return {};
  return fmt::format(
      "it was switched to {}, though the config says {}; this holds until it is lifted, with \"bloomgate mode config\"",
      name_of(route.mode), name_of(route.settings.mode));
}

std::string differing_replicas(const RouteStatus& route, const ModeReport& modes) {
  std::vector<std::string> others;
  for (const auto& [name, other] : modes.others) {
    const auto mode = other.modes.find(route.settings.name);
    if (mode == other.modes.end() || mode->second == route.mode) continue;
    others.push_back(fmt::format("{} on {}", name_of(mode->second), name));
  }
  if (others.empty()) return {};
  return fmt::format("its mode is {} here, but {}", name_of(route.mode), fmt::join(others, ", "));
}

// The filter judges only canonical keys, so a flood that looks like the table's own would pass it.
std::string odd_keys(const RouteStatus& route) {
  const gateway::TableState& table = *route.table;
  const gateway::KeyRules rules(route.settings.pattern, route.settings.key_characters);
  const auto odd = std::ranges::count_if(table.sample_keys, [&](const std::string& key) {
    return !rules.is_canonical(gateway::split_key(key), table.key_types);
  });
  if (2 * odd <= std::ssize(table.sample_keys)) return {};
  return fmt::format(
      "{} of {} sampled keys do not fit \"pattern\", or have characters that \"key_characters\" does not allow, so "
      "requests for keys like them are neither filtered nor cached",
      odd, table.sample_keys.size());
}

Health conclude(std::vector<Check> checks, Level otherwise, std::string_view summary) {
  std::ranges::stable_sort(checks, std::greater{},
                           [](const Check& check) { return check.problem.empty() ? Level::ok : check.level; });
  const Check& gravest = checks.front();
  if (gravest.problem.empty()) return {otherwise, std::string(summary), std::move(checks)};
  return {gravest.level, std::string(gravest.title), std::move(checks)};
}

Health judge_route(const RouteStatus& route, const KeySetReport& keys, const Report& report) {
  const bool enforces = route.mode == Mode::enforce;
  const bool is_off = route.mode == Mode::off;
  std::vector<Check> checks{{"switched", Level::warning,
                             is_off     ? "switched off"
                             : enforces ? "switched to enforce"
                                        : "switched to observe",
                             switched(route)}};
  check_traffic(report.last_minute.of(route.settings.name), checks);
  const bool tells_why_not = enforces || !route.fault.empty();
  std::ranges::move(key_set_checks(keys, tells_why_not ? why_not_protecting(route, keys, report.feed) : ""),
                    std::back_inserter(checks));
  checks.push_back({"replicas_differ", Level::warning, "replicas differ", differing_replicas(route, report.modes)});
  checks.push_back({"odd_keys", Level::warning, "most keys cannot be filtered", is_off ? "" : odd_keys(route)});
  checks.push_back({"outdated_hits", Level::warning, "served outdated answers", outdated_hit(route, report)});
  checks.push_back({"disagreements", Level::warning, "the origin disagrees", disagreement(route, report)});
  checks.push_back({"not_storing", Level::warning, "not storing answers",
                    is_off || !route.fault.empty() || !keys.status.loaded_once ? "" : route.not_storing});
  checks.push_back({"exceptions", Level::warning, "the table lacks keys", exceptions(route)});
  if (!enforces) return conclude(std::move(checks), Level::passive, is_off ? "off" : "observing");
  return conclude(std::move(checks), Level::ok, keys.spec.has_key() ? "protecting" : "caching");
}

std::string prefixed(std::string_view prefix, const std::string& text) {
  return text.empty() ? "" : std::string(prefix) + text;
}

std::string backends_down(const std::vector<http::BackendStatus>& backends) {
  std::vector<std::string> down;
  for (const http::BackendStatus& backend : backends) {
    if (!backend.problem.empty())
      down.push_back(fmt::format("the backend {} is down: {}", backend.url, backend.problem));
  }
  return fmt::to_string(fmt::join(down, "; "));
}

std::vector<Check> replica_checks(const Report& report) {
  const keyset::FeedStatus& feed = report.feed;
  constexpr std::uint64_t kLargeLogBytes = std::uint64_t{2} << 30;
  std::vector<Check> checks{
      {"feed_down", Level::critical, "the change feed is down",
       feed.in_use && !feed.up && feed.failed_polls > 0 ? "the change feed is down: " + feed.why_not : ""},
      {"not_ready", Level::warning, report.phase == Phase::draining ? "draining" : "starting",
       report.phase == Phase::ready      ? ""
       : report.phase == Phase::starting ? "the first load has not finished"
                                         : "this replica is shutting down"},
      {"switch_not_shared", Level::warning, "switched on this replica only",
       prefixed("a switch of mode is not stored, so a restart would lose it, and other replicas may not have it: ",
                report.modes.why_not_stored)},
      {"feed_slow", Level::warning, "PostgreSQL is slow", feed.up ? feed.why_slow : ""},
      {"backend_down", Level::warning, "a backend is down", backends_down(report.gateway.backends)},
      {"redis_down", Level::warning, "Redis is down",
       report.gateway.has_redis ? prefixed("Redis is down: ", report.gateway.redis_problem) : ""},
      {"config_refused", Level::warning, "the new config was refused",
       prefixed("the new config was refused, and the old one stays: ", report.refused_config)},
      {"feed_log_large", Level::warning, "the feed's log is large",
       feed.log_bytes > kLargeLogBytes ? "the feed's log is over 2 GB: look for a long transaction" : ""}};
  const std::size_t first_of_traffic = checks.size();
  check_traffic(report.last_minute.unrouted, checks);
  for (Check& check : std::span(checks).subspan(first_of_traffic)) {
    check.problem = prefixed("outside the routes, ", check.problem);
  }
  return checks;
}

// The replica is as well as its worst part.
void cover(const std::vector<const Health*>& parts, Health& replica) {
  if (parts.empty()) return;
  const Health& worst = **std::ranges::max_element(parts, {}, &Health::level);
  if (replica.level >= Level::warning && replica.level >= worst.level) return;
  const auto alike = std::ranges::count(parts, worst.summary, &Health::summary);
  replica.level = worst.level;
  replica.summary = worst.summary;
  if (worst.level == Level::ok && alike < std::ssize(parts)) replica.summary = "protecting";
  if (worst.level != Level::ok && alike < std::ssize(parts)) {
    replica.summary += fmt::format(" ({} of {})", alike, parts.size());
  }
}

}  // namespace

Judgement judge(const Report& report) {
  Judgement all{conclude(replica_checks(report), Level::ok, "no routes")};
  for (std::size_t i = 0; i < report.gateway.routes.size(); ++i) {
    all.routes.push_back(judge_route(report.gateway.routes[i], report.route_keys[i], report));
  }
  for (const KeySetReport& keys : report.key_sets) {
    all.key_sets.push_back(
        conclude(key_set_checks(keys, why_not_protecting(keys, report.feed)), Level::ok, "protecting"));
  }
  std::vector<const Health*> parts;
  for (const auto* group : {&all.routes, &all.key_sets}) {
    for (const Health& part : *group) parts.push_back(&part);
  }
  cover(parts, all.replica);
  return all;
}

}  // namespace bloomgate::admin
