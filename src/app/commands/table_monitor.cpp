#include "app/commands/table_monitor.hpp"

#include <algorithm>

#include "app/commands/database_checks.hpp"
#include "postgres/error.hpp"
#include "postgres/foreign_keys.hpp"

namespace bloomgate::app {
namespace {

constexpr Duration kTimeout = 3s;
constexpr Duration kRetryAfter = 500ms;
constexpr Duration kRefreshAfter = 5s;
constexpr std::size_t kSampleKeys = 16;

// Throws postgres::Outage.
gateway::TableState inspect(postgres::Catalog& catalog, const Config& config, const admin::KeySetSettings& set) {
  gateway::TableState state;
  const gateway::RouteSettings* route = find_route(config, set.name);
  try {
    if (route != nullptr && set.watch.keys.has_key()) {
      state.key_types = catalog.key_types(set.watch.keys.source);
      state.sample_keys = catalog.some_keys(set.watch.keys.source, kSampleKeys);
      state.unlisted_joins = unlisted_joins(catalog, *route);
    }
    state.is_known = true;
    for (const DatabaseCheck& check : database_checks(config, set)) check(catalog);
  } catch (const SetupError& fault) {
    state.fault = fault.what();
  }
  return state;
}

void refuse_if_unfit(const gateway::RouteSettings& route, const gateway::TableState& state) {
  try {
    gateway::validate(route, state.key_types);
  } catch (const SetupError& fault) {
    throw SetupError(fmt::format("{}: {}", route.name, fault.what()));
  }
}

bool has_same_needs(const Config& wanted, const admin::KeySetSettings& set, const Config& running) {
  const gateway::RouteSettings* route = find_route(wanted, set.name);
  if (route == nullptr) return std::ranges::count(running.key_sets, set.watch, &admin::KeySetSettings::watch) > 0;
  return std::ranges::any_of(running.gateway.routes, [&](const gateway::RouteSettings& old) {
    return old.watch == route->watch && old.pattern.empty() == route->pattern.empty() &&
           old.except.has_value() == route->except.has_value();
  });
}

}  // namespace

Duration TableMonitor::refresh(const Config& config) {
  const bool is_first = states_.empty();
  try {
    forget_those_with_other_foreign_keys(config);
    postgres::Catalog catalog(config.registry.connection_string, is_first ? 1s : kTimeout);
    for (const admin::KeySetSettings& set : all_key_sets(config)) {
      const gateway::TableState& state = states_[set.name];
      if (state.is_known && state.fault.empty() && !outdated_.contains(set.name)) continue;
      gateway::TableState found = inspect(catalog, config, set);
      found.fault = naming_config(found.fault, config_path_);
      if (const auto* route = find_route(config, set.name); is_first && route != nullptr)
        refuse_if_unfit(*route, found);
      note(set.name, found);
      outdated_.erase(set.name);
    }
  } catch (const postgres::Outage& outage) {
    if (!std::exchange(has_logged_outage_, true)) {
      log::warning("PostgreSQL does not answer; serving and retrying: {}", outage.what());
    }
    const bool are_known = std::ranges::all_of(states_, [](const auto& entry) { return entry.second.is_known; });
    return are_known ? kRefreshAfter : kRetryAfter;
  }
  has_logged_outage_ = false;
  const bool has_fault = std::ranges::any_of(states_, [](const auto& entry) { return !entry.second.fault.empty(); });
  return has_fault ? 2 * kRetryAfter : kRefreshAfter;
}

void TableMonitor::forget_those_with_other_foreign_keys(const Config& config) {
  std::vector<std::string> names;
  std::vector<std::string> tables;
  for (const gateway::RouteSettings& route : config.gateway.routes) {
    const auto state = states_.find(route.name);
    if (!may_have_unlisted_joins(route) || state == states_.end() || !state->second.is_known) continue;
    names.push_back(route.name);
    tables.push_back(route.watch.keys.source.table);
  }
  if (names.empty()) return;
  connection_.set_deadline(steady_now() + 1s);
  try {
    const std::vector<bool> found = postgres::have_foreign_keys(connection_, tables);
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (found.at(i) == states_[names[i]].unlisted_joins.empty()) outdated_.insert(names[i]);
    }
  } catch (const SetupError& fault) {
    log::debug("cannot look for foreign keys: {}", fault.what());
  }
}

void TableMonitor::note(const std::string& name, const gateway::TableState& state) {
  const gateway::TableState before = std::exchange(states_[name], state);
  if (state.fault != before.fault) {
    state.fault.empty() ? log::info("{}: its tables are in order again", name)
                        : log::error("{} is not protected until this is mended: {}", name, state.fault);
  }
  if (!state.unlisted_joins.empty() && state.unlisted_joins != before.unlisted_joins) {
    log::warning("route {}: {}", name, state.unlisted_joins);
  }
}

gateway::TableStates TableMonitor::inspect_changes(const Config& wanted, const Config& running) const {
  gateway::TableStates states;
  postgres::Catalog catalog(wanted.registry.connection_string, kTimeout);
  for (const admin::KeySetSettings& set : all_key_sets(wanted)) {
    const bool is_new = !has_same_needs(wanted, set, running);
    const gateway::RouteSettings* route = find_route(wanted, set.name);
    const gateway::RouteSettings* old = find_route(running, set.name);
    const bool is_unchanged = route == nullptr || (old != nullptr && old->watch == route->watch &&
                                                   old->states_dependencies == route->states_dependencies);
    gateway::TableState& state = states[set.name];
    try {
      state =
          !is_new && is_unchanged && states_.contains(set.name) ? states_.at(set.name) : inspect(catalog, wanted, set);
    } catch (const postgres::Outage&) {
      if (is_new) throw;
    }
    if (is_new && !state.fault.empty()) throw SetupError(fmt::format("{}: {}", set.name, state.fault));
  }
  return states;
}

void TableMonitor::adopt(const gateway::TableStates& states) {
  std::erase_if(states_, [&](const auto& entry) { return !states.contains(entry.first); });
  for (const auto& [name, state] : states) note(name, state);
}

}  // namespace bloomgate::app
