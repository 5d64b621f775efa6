#include "app/commands/status_text.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>
#include <vector>

#include "app/commands/terminal.hpp"

namespace bloomgate::app {
namespace {

std::string text_of(const Json& value) {
  return printable(value.get<std::string>());
}

std::string row(std::string_view label, const std::string& text) {
  return text.empty() ? "" : fmt::format("  {:<14}{}\n", label, text);
}

// "filter 1,200, memory 30", the largest first and without zeros.
std::string counts_text(const Json& counts) {
  std::vector<std::pair<std::uint64_t, std::string>> entries;
  for (const auto& [name, count] : counts.items()) {
    if (count != 0) entries.emplace_back(count, fmt::format("{} {}", printable(name), with_commas(count)));
  }
  std::ranges::sort(entries, std::greater{});
  std::string text;
  for (const auto& [count, entry] : entries) text.append(text.empty() ? "" : ", ").append(entry);
  return text;
}

std::string load_text(const Json& filter) {
  const Json& load = filter.at("load");
  if (load.is_null()) return {};
  return fmt::format("{} {} of {} keys from {}", progress_bar(load.at("keys_loaded"), load.at("keys_expected")),
                     with_commas(load.at("keys_loaded")), with_commas(load.at("keys_expected")),
                     text_of(filter.at("table")));
}

// What is wrong stands in capitals.
std::string health_text(const Json& health) {
  std::string text = text_of(health.at("summary"));
  if (health.at("level") == "warning" || health.at("level") == "critical") {
    for (char& c : text) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  }
  text += '\n';
  for (const Json& problem : health.at("problems"))
    text += row(text_of(problem.at("level")), text_of(problem.at("text")));
  return text;
}

std::string filter_text(const Json& filter) {
  const Json& verification = filter.at("last_verification");
  const Json& next_rebuild = filter.at("next_rebuild");
  return row("filter",
             fmt::format("{} keys in {}, {:.0f}% full, {} false positives (target {})", with_commas(filter.at("keys")),
                         size_text(filter.at("bytes")), filter.at("fill").get<double>() * 100,
                         percent_text(filter.at("estimated_false_positive_rate")),
                         percent_text(filter.at("target_false_positive_rate")))) +
         row("loading", load_text(filter)) +
         row("last build", verification.is_null() ? "" : verification_text(verification)) +
         row("next rebuild", next_rebuild.is_null() ? "" : text_of(next_rebuild));
}

std::string key_set_text(const Json& set) {
  const bool is_list = set.at("filter").at("columns").empty();
  return fmt::format("\n{}: {}", text_of(set.at("name")), health_text(set.at("health"))) +
         (is_list ? "" : filter_text(set.at("filter")));
}

std::string audit_text(const Json& route) {
  const Json& events = route.at("events");
  if (events.at("hit_audited") == 0) return {};
  std::string text =
      row("audit", fmt::format("{} hits compared with new answers, {} outdated", with_commas(events.at("hit_audited")),
                               with_commas(events.at("hit_outdated"))));
  for (const Json& hit : route.at("outdated_hits")) {
    text += row("", fmt::format("{} {} differed in {}", text_of(hit.at("time")), text_of(hit.at("path")),
                                text_of(hit.at("field"))));
  }
  return text;
}

std::string observation_text(const Json& route) {
  const auto count = [&](const char* event) { return with_commas(route.at("events").at(event)); };
  if (route.at("mode") != "observe" && route.at("disagreements").empty()) return {};
  std::string text = row("observed", fmt::format("would have rejected {} and served {} from the cache",
                                                 count("would_reject"), count("would_serve_cached"))) +
                     row("disagreements", fmt::format("{} on absence, {} on content", count("disagreed_on_absence"),
                                                      count("disagreed_on_content")));
  for (const Json& seen : route.at("disagreements")) {
    text +=
        row("", fmt::format("{} {}: expected {}, but the origin answered {}", text_of(seen.at("time")),
                            text_of(seen.at("path")), text_of(seen.at("expected")), seen.at("origin_status").dump()));
  }
  return text;
}

std::string route_text(const Json& route) {
  const auto tables = route.at("tables").get<std::vector<std::string>>();
  return key_set_text(route) + row("mode", text_of(route.at("mode"))) +
         row("tables", printable(fmt::to_string(fmt::join(tables, ", ")))) +
         row("requests", counts_text(route.at("outcomes"))) + row("bypasses", counts_text(route.at("bypasses"))) +
         row("by header", counts_text(route.at("bypassing_headers"))) + audit_text(route) + observation_text(route);
}

std::string service_text(const Json& service) {
  if (!service.at("in_use")) return "not used";
  return service.at("up") ? "up" : "DOWN";
}

}  // namespace

std::string verification_text(const Json& verification) {
  const std::string table = text_of(verification.at("table"));
  if (!verification.at("passed")) return fmt::format("{} FAILED: {}", table, text_of(verification.at("failure")));
  return fmt::format("{} verified: {} keys for {} rows, {} sampled, in {}", table,
                     with_commas(verification.at("keys_loaded")), with_commas(verification.at("rows_counted")),
                     with_commas(verification.at("keys_sampled")), duration_text(verification.at("took_s")));
}

std::string status_text(const Json& status) {
  const Json& feed = status.at("feed");
  const Json& memory = status.at("memory");
  const std::string log_size =
      fmt::format("{} rows in {}", with_commas(feed.at("log_rows")), size_text(feed.at("log_bytes")));
  std::string text =
      fmt::format("bloomgate {}, up for {}: {}", text_of(status.at("version")), duration_text(status.at("uptime_s")),
                  health_text(status.at("health"))) +
      row("feed", service_text(feed)) + row("feed's log", feed.at("in_use") ? log_size : "") +
      row("redis", service_text(status.at("redis"))) +
      row("memory", fmt::format("{} entries in {}", with_commas(memory.at("entries")), size_text(memory.at("bytes")))) +
      row("connections", with_commas(status.at("connections"))) +
      row("unrouted", counts_text(status.at("unrouted").at("outcomes")));
  for (const Json& backend : status.value("backends", Json::array())) {
    const std::string health = backend.at("up") ? "up" : "DOWN, " + text_of(backend.at("why_not"));
    text += row("backend", fmt::format("{}: {}", text_of(backend.at("url")), health));
  }
  for (const Json& route : status.at("routes")) text += route_text(route);
  for (const Json& set : status.at("key_sets")) text += key_set_text(set);
  return text;
}

std::string progress_text(const Json& status) {
  for (const char* kind : {"routes", "key_sets"}) {
    for (const Json& set : status.at(kind)) {
      if (std::string text = load_text(set.at("filter")); !text.empty()) return text;
    }
  }
  return {};
}

}  // namespace bloomgate::app
