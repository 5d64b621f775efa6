#include <fmt/format.h>

#include <iterator>
#include <map>

#include "admin/health.hpp"
#include "admin/modes.hpp"
#include "admin/report.hpp"

namespace bloomgate::admin {
namespace {

std::string label(std::string_view name, std::string_view value) {
  std::string text = fmt::format("{}=\"", name);
  for (const char c : value) {
    if (c == '\\' || c == '"' || c == '\n') text += '\\';
    text += c == '\n' ? 'n' : c;
  }
  return text += '"';
}

std::string with_label(const std::string& labels, std::string_view name, std::string_view value) {
  return labels + (labels.empty() ? "" : ",") + label(name, value);
}

// Takes samples in any order, and writes each metric's together, as the format requires.
class Exposition {
 public:
  template <class Number>
  void gauge(std::string_view name, std::string_view help, Number value, const std::string& labels = {}) {
    add(family(name, "gauge", help), name, labels, +value);  // + turns a bool into a number
  }

  void counter(std::string_view name, std::string_view help, std::uint64_t value, const std::string& labels = {}) {
    add(family(name, "counter", help), name, labels, value);
  }

  void histogram(std::string_view name, std::string_view help, const Histogram& values,
                 const std::string& labels = {}) {
    std::string& text = family(name, "histogram", help);
    std::uint64_t count = 0;
    for (std::size_t i = 0; i < values.buckets.size(); ++i) {
      count += values.buckets[i].value();
      const bool is_last = i == Histogram::kBounds.size();
      const std::string bound = is_last ? "+Inf" : fmt::to_string(to_seconds(Histogram::kBounds[i]));
      add(text, fmt::format("{}_bucket", name), with_label(labels, "le", bound), count);
    }
    add(text, fmt::format("{}_sum", name), labels, to_seconds(Duration(values.total_nanoseconds.value())));
    add(text, fmt::format("{}_count", name), labels, count);
  }

  std::string text() const {
    std::string all;
    for (const auto& [name, text] : families_) all += text;
    return all;
  }

 private:
  std::string& family(std::string_view name, std::string_view type, std::string_view help) {
    std::string& text = families_[name];
    if (text.empty()) text = fmt::format("# HELP bloomgate_{0} {1}\n# TYPE bloomgate_{0} {2}\n", name, help, type);
    return text;
  }

  template <class Number>
  static void add(std::string& text, std::string_view name, const std::string& labels, Number value) {
    const std::string braced = labels.empty() ? "" : fmt::format("{{{}}}", labels);
    fmt::format_to(std::back_inserter(text), "bloomgate_{}{} {}\n", name, braced, value);
  }

  std::map<std::string_view, std::string> families_;
};

void add_traffic(Exposition& out, const std::string& route, const gateway::Traffic& traffic) {
  for (std::size_t i = 0; i < traffic.outcomes.size(); ++i) {
    out.counter("requests_total", "Requests, by what answered them.", traffic.outcomes[i].value(),
                with_label(route, "outcome", gateway::kOutcomeNames[i]));
  }
  for (std::size_t i = 0; i < traffic.events.size(); ++i) {
    out.counter("events_total", "Steps taken for requests, and what observe mode saw.", traffic.events[i].value(),
                with_label(route, "event", gateway::kEventNames[i]));
  }
  out.counter("server_errors_total", "Answers of 500 and up, other than for overload.", traffic.server_errors.value(),
              route);
  out.histogram("request_duration_seconds", "From a request's arrival to its answer.", traffic.latency, route);
}

void add_health(Exposition& out, std::string_view name, const Health& health) {
  const std::string route = label("route", name);
  out.gauge("health_level", "0 if all is well, 1 if the config does not enforce, 2 for a warning, 3 if critical.",
            static_cast<int>(health.level), route);
  for (const Check& check : health.checks) {
    out.gauge("problem", "1 while /status lists a problem of this kind.", !check.problem.empty(),
              with_label(route, "kind", check.kind));
  }
}

void add_route(Exposition& out, const gateway::RouteStatus& status, bool is_protecting) {
  const std::string route = label("route", status.settings.name);
  add_traffic(out, route, status.traffic);
  out.gauge("route_protecting", "1 while the filter answers for absent keys.", is_protecting, route);
  out.gauge("route_storing", "0 while only answers with the origin's own lifetime are stored.",
            status.not_storing.empty(), route);
  out.gauge("route_exceptions", "Keys that the origin serves and the table lacks.", status.exceptions, route);
  for (const std::string_view mode : kModeNames) {
    out.gauge("route_mode", "1 for the current mode.", mode == name_of(status.mode), with_label(route, "mode", mode));
  }
  for (const auto& [reason, count] : status.bypasses) {
    out.counter("bypasses_total", "Requests that skipped the cache.", count, with_label(route, "reason", reason));
  }
  for (const auto& [header, count] : status.bypassing_headers) {
    out.counter("bypassing_headers_total", "Requests that an unknown header kept from the cache.", count,
                with_label(route, "header", header));
  }
}

void add_filter(Exposition& out, const KeySetReport& keys) {
  const keyset::WatchStatus& status = keys.status;
  const std::string set = label("key_set", keys.name);
  out.gauge("filter_trusted", "1 while the filter holds every key.", status.state == keyset::State::protecting, set);
  out.gauge("filter_setup_fault", "1 while a fault needs an operator.", !status.setup_fault.empty(), set);
  out.gauge("filter_loading", "1 while a filter is being built.", status.load.has_value(), set);
  out.gauge("filter_keys", "Keys in the filter.", status.keys, set);
  out.gauge("filter_capacity_keys", "Keys that the filter was sized for.", status.capacity, set);
  out.gauge("filter_bytes", "The filter's memory.", status.bytes, set);
  out.gauge("filter_fill_ratio", "The share of the filter that is set.", status.fill, set);
  out.gauge("filter_false_positive_ratio", "The estimated rate.", status.estimated_false_positive_rate, set);
  out.gauge("filter_target_false_positive_ratio", "The configured rate.", keys.spec.false_positive_rate, set);
  constexpr std::string_view kBuildsHelp = "Builds, by the result of their verification.";
  out.counter("filter_builds_total", kBuildsHelp, status.builds_passed, with_label(set, "result", "passed"));
  out.counter("filter_builds_total", kBuildsHelp, status.builds_failed, with_label(set, "result", "failed"));
  if (const auto& last = status.last_verification) {
    out.gauge("filter_last_build_passed", "1 if the latest build was verified.", last->passed, set);
    out.gauge("filter_last_build_duration_seconds", "How long it took.", to_seconds(last->took), set);
    out.gauge("filter_last_build_timestamp_seconds", "When it ended.", unix_seconds(last->finished_at), set);
  }
}

void add_backend(Exposition& out, const http::BackendStatus& backend) {
  const std::string labels = with_label(label("upstream", backend.upstream), "backend", backend.url);
  out.gauge("backend_up", "0 while it is ejected.", backend.problem.empty(), labels);
  out.counter("backend_answers_total", "Answers that it began.", backend.answers, labels);
  out.counter("backend_failures_total", "Failed connections, timeouts and broken answers.", backend.failures, labels);
  out.counter("backend_ejections_total", "Times that it was taken out of use.", backend.ejections, labels);
}

void add_feed(Exposition& out, const keyset::FeedStatus& feed) {
  out.gauge("feed_up", "1 while polls of the change feed succeed.", feed.up);
  out.counter("feed_polls_total", "Polls of the change feed.", feed.polls);
  out.counter("feed_failed_polls_total", "Polls that failed.", feed.failed_polls);
  out.counter("feed_changes_total", "Log rows applied.", feed.changes);
  out.gauge("feed_log_rows", "Rows in the feed's log.", feed.log_rows);
  out.gauge("feed_log_bytes", "The log's size.", feed.log_bytes);
  out.histogram("feed_poll_duration_seconds", "A poll's round trip.", feed.round_trips);
}

}  // namespace

std::string metrics_text(const Report& report) {
  const gateway::Status& gateway = report.gateway;
  Exposition out;
  out.gauge("build_info", "Always 1.", 1, label("version", BLOOMGATE_VERSION));
  out.gauge("start_time_seconds", "When this replica started.", unix_seconds(report.started_at));
  out.gauge("ready", "1 from the first verified load until draining.", report.phase == Phase::ready);
  out.gauge("config_refused", "1 if the latest reload of the config was refused.", !report.refused_config.empty());
  out.gauge("connections", "Open client connections.", gateway.connections);
  out.gauge("memory_cache_bytes", "The memory tier's size.", gateway.memory_bytes);
  out.gauge("memory_cache_entries", "Entries in the memory tier.", gateway.memory_entries);
  out.counter("keys_checked_total", "Keys given to POST /keys/check.", report.keys_checked);
  if (gateway.has_redis) out.gauge("redis_up", "1 while Redis answers.", gateway.redis_problem.empty());
  for (const http::BackendStatus& backend : gateway.backends) add_backend(out, backend);
  if (report.feed.in_use) add_feed(out, report.feed);

  const Judgement judgement = judge(report);
  add_health(out, "", judgement.replica);
  add_traffic(out, label("route", ""), gateway.unrouted);
  for (std::size_t i = 0; i < gateway.routes.size(); ++i) {
    add_route(out, gateway.routes[i], why_not_protecting(gateway.routes[i], report.route_keys[i], report.feed).empty());
    add_health(out, report.route_keys[i].name, judgement.routes[i]);
    if (report.route_keys[i].spec.has_key()) add_filter(out, report.route_keys[i]);
  }
  for (std::size_t i = 0; i < report.key_sets.size(); ++i) {
    add_health(out, report.key_sets[i].name, judgement.key_sets[i]);
    add_filter(out, report.key_sets[i]);
  }
  return out.text();
}

}  // namespace bloomgate::admin
