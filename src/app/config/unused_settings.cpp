#include "app/config/unused_settings.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"
#include "cache/ignoring.hpp"

namespace bloomgate::app {
namespace {

using Notes = std::vector<std::string>;

void note(Notes& notes, const Field& field, std::string_view text) {
  notes.push_back(fmt::format("{}: {}", field.path(), text));
}

void note_any(Notes& notes, const Field& parent, std::initializer_list<const char*> names,
              std::string_view circumstance) {
  for (const char* name : names) {
    if (const Field field = parent[name]) note(notes, field, fmt::format("has no effect {}: remove it", circumstance));
  }
}

void check_trust(Notes& notes, const Field& field, const net::TlsTrust& trust) {
  if (!trust.verify) note_any(notes, field, {"ca_file"}, R"(with "verify": false)");
}

void check_headers(Notes& notes, const Field& route, const cache::Policy& policy) {
  using cache::Role;
  for (const Field& item : route["ignore_headers"].items()) {
    const std::string name = item.text();
    const auto is_it = [&name](const std::string& listed) { return iequals(listed, name); };
    if (std::ranges::any_of(policy.key_headers, is_it)) note(notes, item, "has no effect, as key_headers names it too");
    if (cache::look_up_header(name).role >= Role::proxy_set)
      note(notes, item, "has no effect: this header cannot be ignored");
  }
  for (const Field& item : route["key_headers"].items()) {
    if (cache::look_up_header(item.text()).role >= Role::connection) {
      note(notes, item, "has no effect: this header cannot be part of a cache key");
    }
  }
}

void check_route(Notes& notes, const Field& field, const gateway::RouteSettings& route) {
  if (!route.watch.query.empty()) {
    constexpr std::string_view kFromPostgres = R"(with "source": "postgres", where every caller gets the query's row)";
    note_any(
        notes, field,
        {"ignore_headers", "ignore_cookies", "ignore_params", "key_headers", "override_private", "reveal_existence"},
        kFromPostgres);
    note_any(notes, field["preload"], {"headers"}, kFromPostgres);
    if (route.settle > 0s) note_any(notes, field, {"settle_ms"}, R"(with "source": "postgres", which never lags)");
  }
  check_headers(notes, field, route.cache);
}

}  // namespace

Notes unused_settings(const Field& document, const Config& config) {
  Notes notes;
  const gateway::Settings& gateway = config.gateway;
  check_trust(notes, document["upstream_tls"], gateway.origin.trust);
  if (gateway.redis) {
    check_trust(notes, document["redis"], gateway.redis->trust);
    if (!gateway.redis->secure) note_any(notes, document["redis"], {"verify"}, "without a rediss:// URL");
  } else if (config.registry.share_filters) {
    note_any(notes, document, {"share_filters"}, R"(without "redis")");
  }
  if (!document["upstream"] && !document["upstreams"]) {
    constexpr std::string_view kNoOrigin = R"(without an "upstream")";
    note_any(notes, document["limits"],
             {"origin_concurrency", "origin_queue", "narrow_concurrency", "narrow_errors_per_second"}, kNoOrigin);
    note_any(notes, document["timeouts"], {"origin_connect_ms", "origin_stall_ms", "origin_queue_ms"}, kNoOrigin);
  }
  const auto has_feed = [](const admin::KeySetSettings& set) { return set.watch.keys.has_feed; };
  if (const auto sets = all_key_sets(config); !sets.empty() && std::ranges::none_of(sets, has_feed)) {
    note_any(notes, document["fence"], {"polls_per_second", "timeout_ms"}, R"(where every table has "feed": "none")");
  }
  const std::vector<Field> routes = document["routes"].items();
  if (routes.empty()) note_any(notes, document, {"defaults"}, R"(without "routes")");
  for (std::size_t i = 0; i < routes.size(); ++i) check_route(notes, routes[i], gateway.routes.at(i));
  return notes;
}

std::map<std::string, Notes> settings_for_text_keys(const Field& document, const Config& config) {
  std::map<std::string, Notes> notes;
  const std::vector<Field> routes = document["routes"].items();
  for (std::size_t i = 0; i < routes.size(); ++i) {
    note_any(notes[config.gateway.routes.at(i).name], routes[i], {"pattern", "key_characters"},
             "on a key that is not text");
  }
  return notes;
}

}  // namespace bloomgate::app
