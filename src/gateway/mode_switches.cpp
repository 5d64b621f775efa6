#include "gateway/mode_switches.hpp"

#include <algorithm>

namespace bloomgate::gateway {
namespace {

// Later than every known switch, even if this machine's clock is behind.
WallTime next_time(const ModeSwitches& switches, WallTime now) {
  for (const auto& [name, made] : switches.by_route) now = std::max(now, made.time + 1us);
  return now;
}

}  // namespace

// The modes are declared from the most active to the least.
Mode ModeSwitches::mode_of(const RouteSettings& route) const {
  auto found = by_route.find(route.name);
  if (found == by_route.end()) found = by_route.find("");
  if (found == by_route.end()) return route.mode;
  const ModeSwitch& made = found->second;
  return made.raised_from == route.mode ? made.mode : std::max(made.mode, route.mode);
}

void ModeSwitches::set(const std::string& name, std::optional<Mode> mode, std::span<const RouteSettings> routes,
                       WallTime now) {
  const WallTime time = next_time(*this, now);
  ModeSwitches change{{{name, {time, mode.value_or(Mode::enforce)}}}};
  for (const RouteSettings& route : routes) {
    const bool is_raised = mode && *mode < route.mode && (name.empty() || name == route.name);
    if (is_raised) change.by_route[route.name] = {time + 1us, *mode, route.mode};
  }
  merge(change);
}

void ModeSwitches::merge(const ModeSwitches& other) {
  for (const auto& [name, made] : other.by_route) {
    ModeSwitch& own = by_route.try_emplace(name, made).first->second;
    own = std::max(own, made);
  }
  if (const auto all = by_route.find(""); all != by_route.end()) {
    std::erase_if(by_route, [since = all->second.time](const auto& entry) { return entry.second.time < since; });
  }
}

// The end is dated just after the raise, so that it undoes no switch that this replica has yet to hear of.
void ModeSwitches::end_raises_of_changed(std::span<const RouteSettings> routes) {
  for (const RouteSettings& route : routes) {
    const auto found = by_route.find(route.name);
    if (found == by_route.end() || found->second.raised_from.value_or(route.mode) == route.mode) continue;
    found->second = {found->second.time + 1ns, found->second.mode};
  }
}

}  // namespace bloomgate::gateway
