#include "app/commands/database_checks.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "admin/key_spelling.hpp"
#include "app/config/jsonc.hpp"
#include "keyset/key_set.hpp"

namespace bloomgate::app {
namespace {

std::string check_keys(postgres::Catalog& catalog, const keyset::KeySetSpec& keys,
                       const gateway::RouteSettings* route) {
  const std::vector<postgres::KeyType> types = catalog.key_types(keys.source);
  for (const postgres::Source& extra : keys.extra_keys) {
    if (const auto extra_types = catalog.key_types(extra); extra_types != types) {
      throw SetupError(fmt::format("extra_keys: {} is of type {}, but the key is of type {}", describe(extra),
                                   admin::describe(extra_types), admin::describe(types)));
    }
  }
  if (route != nullptr) gateway::validate(*route, types);
  return fmt::format("every row of {} is readable; the key is of type {}", describe(keys.source),
                     admin::describe(types));
}

// Empty if they cannot be told. The feed needs no right to read such a table, and its check names other faults.
std::vector<postgres::KeyType> types_if_readable(postgres::Catalog& catalog, const postgres::Source& source) {
  try {
    return catalog.key_types(source);
  } catch (const SetupError&) {
    return {};
  }
}

// Keys are compared as text, so a text column may hold either of the other types. A citext is logged in lower case.
void check_dependency(postgres::Catalog& catalog, const postgres::Source& dependency, const postgres::Source& main) {
  if (dependency.columns.empty()) return;
  const auto types = types_if_readable(catalog, dependency);
  const auto key_types = catalog.key_types(main);
  const auto can_be_equal = [](postgres::KeyType one, postgres::KeyType other) {
    const bool is_one_caseless = std::max(one, other) == postgres::KeyType::caseless_text;
    return one == other || (!is_one_caseless && (is_text(one) || is_text(other)));
  };
  if (types.empty() || std::ranges::equal(types, key_types, can_be_equal)) return;
  throw SetupError(fmt::format(
      R"(depends_on: {} is of type {}, so it never equals the key, of type {}: name the column that refers to the key, )"
      R"(use "from", or leave "column" out)",
      describe(dependency), admin::describe(types), admin::describe(key_types)));
}

std::string json_list(const std::vector<std::string>& items, const std::string& prefix = {}) {
  Json list = Json::array();
  for (const std::string& item : items) list.push_back(prefix + item);
  return (items.size() == 1 ? list[0] : list).dump();
}

// The entry of depends_on for the rows at the far end of a foreign key of the route's table.
std::string dependency_text(const postgres::Source& key, const postgres::Source& near, const postgres::Source& far) {
  const std::string from =
      near.columns == key.columns ? "" : R"(, "from": )" + json_list(near.columns, key.table + ".");
  return fmt::format(R"({{"table": {}, "column": {}{}}})", json_list({far.table}), json_list(far.columns), from);
}

}  // namespace

std::vector<DatabaseCheck> database_checks(const Config& config, const admin::KeySetSettings& set) {
  const keyset::WatchSpec& watch = set.watch;
  std::vector<DatabaseCheck> checks;
  if (watch.keys.has_key())
    checks.emplace_back([&watch, route = find_route(config, set.name)](postgres::Catalog& catalog) {
      std::string found = check_keys(catalog, watch.keys, route);
      for (const postgres::Dependency& dependency : watch.depends_on) {
        if (!dependency.is_join()) check_dependency(catalog, dependency.source, watch.keys.source);
      }
      return found;
    });
  for (const postgres::Source& source : fed_sources(watch)) {
    checks.emplace_back([source](postgres::Catalog& catalog) {
      catalog.check_feed(source);
      return fmt::format("the feed logs changes to {}", describe(source));
    });
  }
  if (!watch.keys.has_key()) return checks;
  checks.emplace_back([&watch](postgres::Catalog& catalog) {
    catalog.check_lookup(keyset::lookup_spec_of(watch));
    return watch.query.empty() ? "lookups work" : "lookups and the query work";
  });
  return checks;
}

bool may_have_unlisted_joins(const gateway::RouteSettings& route) {
  return !route.states_dependencies && route.watch.keys.has_feed;
}

std::string unlisted_joins(postgres::Catalog& catalog, const gateway::RouteSettings& route) {
  if (!may_have_unlisted_joins(route)) return {};
  const postgres::Source& key = route.watch.keys.source;
  const postgres::TableInfo& table = catalog.table(key.table);
  std::vector<std::string> entries;
  entries.reserve(table.references.size() + table.referenced_by.size());
  for (const auto& [from, to] : table.references) entries.push_back(dependency_text(key, from, to));
  for (const auto& [from, to] : table.referenced_by) entries.push_back(dependency_text(key, to, from));
  if (entries.empty()) return {};
  return fmt::format(
      R"({} has foreign keys and the route has no "depends_on", so an answer is stored only if the origin gives it a )"
      R"(lifetime. "bloomgate init" measures what to write. If the answer shows one row, add "depends_on": []. If it )"
      R"(shows the next tables and no others, add "depends_on": [{}])",
      key.table, fmt::join(entries, ", "));
}

std::vector<postgres::Source> fed_sources(const keyset::WatchSpec& watch) {
  return watch.keys.has_feed ? watch.sources() : std::vector<postgres::Source>();
}

const gateway::RouteSettings* find_route(const Config& config, const std::string& name) {
  const auto route = std::ranges::find(config.gateway.routes, name, &gateway::RouteSettings::name);
  return route == config.gateway.routes.end() ? nullptr : &*route;
}

std::string naming_config(std::string message, const std::string& config_path) {
  if (message.find(" --config ") != std::string::npos) return message;
  constexpr std::string_view kCommand = "bloomgate install";
  const bool needs_quotes = config_path.find(' ') != std::string::npos;
  const std::string option = fmt::format(" --config {0}{1}{0}", needs_quotes ? "'" : "", config_path);
  for (auto at = message.find(kCommand); at != std::string::npos; at = message.find(kCommand, at + option.size())) {
    at += kCommand.size();
    message.insert(at, option);
  }
  return message;
}

std::string describe(const postgres::Source& source) {
  return source.columns.empty() ? source.table : fmt::format("{} ({})", source.table, fmt::join(source.columns, ", "));
}

}  // namespace bloomgate::app
