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
  std::string text;
  if (const Json& readiness = route.at("readiness"); !readiness.is_null()) {
    text = row("verdict", text_of(readiness.at("text"))) +
           row("enforcing",
               fmt::format(
                   "would have rejected {}, served {} from the cache, sent {} through the narrow lane and limited {}",
                   count("would_reject"), count("would_serve_cached"), count("would_take_narrow_lane"),
                   count("would_limit")));
  }
  for (const Json& seen : route.at("disagreements")) {
    text += row("disagreement", fmt::format("{} {}: the origin's {} differed from {} in {}", text_of(seen.at("time")),
                                            text_of(seen.at("path")), seen.at("origin_status").dump(),
                                            text_of(seen.at("expected")), text_of(seen.at("field"))));
  }
  return text;
}

std::string advice_text(const Json& route) {
  std::string text;
  for (const Json& advice : route.at("cache_advice")) {
    const std::uint64_t different = advice.at("different_answers");
    const std::uint64_t pairs = different + advice.at("same_answers").get<std::uint64_t>();
    const std::string mend = text_of(advice.at("mend"));
    text += row("lost hits", fmt::format("{} to the {} {}, which {} the cache{}{}", with_commas(advice.at("lost_hits")),
                                         text_of(advice.at("kind")), text_of(advice.at("name")),
                                         advice.at("effect") == "bypass" ? "bypasses" : "splits",
                                         pairs == 0 ? ""
                                                    : fmt::format("; {} of {} pairs of answers differed",
                                                                  with_commas(different), with_commas(pairs)),
                                         mend.empty() ? "" : "; add " + mend));
  }
  return text;
}

// An unknown header is listed by its name.
std::string bypasses_text(const Json& route) {
  Json counts = route.at("bypasses");
  counts.erase("header");
  for (const auto& [name, count] : route.at("bypassing_headers").items()) counts[name + " header"] = count;
  return counts_text(counts);
}

std::string route_text(const Json& route) {
  const auto tables = route.at("tables").get<std::vector<std::string>>();
  return key_set_text(route) + row("mode", text_of(route.at("mode"))) +
         row("tables", printable(fmt::to_string(fmt::join(tables, ", ")))) +
         row("requests", counts_text(route.at("outcomes"))) + row("bypasses", bypasses_text(route)) +
         advice_text(route) + audit_text(route) + observation_text(route);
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
  for (const Json& backend : status.at("backends")) {
    const std::string health = backend.at("up") ? "up" : "DOWN, " + text_of(backend.at("why_not"));
    text += row("backend", fmt::format("{}: {}", text_of(backend.at("url")), health));
  }
  for (const Json& made : status.at("switches")) {
    const std::string route = text_of(made.at("route"));
    text += row("switch", fmt::format("{} to {}, since {}", route.empty() ? "every route" : route,
                                      text_of(made.at("mode")), text_of(made.at("time"))));
  }
  for (const Json& other : status.at("other_replicas")) text += row("other replica", text_of(other.at("name")));
  for (const Json& route : status.at("routes")) text += route_text(route);
  for (const Json& set : status.at("key_sets")) text += key_set_text(set);
  return text;
}

std::string explanation_text(const Json& explanation) {
  const auto or_none = [](const std::string& text) { return text.empty() ? "none" : printable(text); };
  const auto joined = [](const Json& list) {
    return fmt::to_string(fmt::join(list.get<std::vector<std::string>>(), ", "));
  };
  const Json& status = explanation.at("status");
  std::string text =
      fmt::format("route  {}\nkey    {}\nstage  {}\nstatus {}\nwhy    {}\n", or_none(explanation.at("route")),
                  or_none(joined(explanation.at("key"))), or_none(explanation.at("stage")),
                  status.is_null() ? "whatever the origin answers" : status.dump(), or_none(explanation.at("reason")));
  for (const Json& stored : explanation.at("variants")) {
    const std::string differences = printable(joined(stored.at("differs_in")));
    text +=
        fmt::format("stored {} {}, {} old, {}; {}\n", stored.at("status").dump(), text_of(stored.at("content_type")),
                    duration_text(stored.at("age_s")), text_of(stored.at("state")),
                    differences.empty() ? "for this request" : "differs in " + differences);
  }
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
