#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>

#include "gateway/settings.hpp"

namespace bloomgate::gateway {

// A switch makes a route do less than its config says. One to enforce therefore only lifts earlier ones.
// It can make a route do more only while the config stays as it was, so that no forgotten switch starts enforcing.
struct ModeSwitch {
  WallTime time;
  Mode mode = Mode::enforce;
  std::optional<Mode> raised_from = {};  // the configured mode that it overrules

  bool is_lifted() const { return mode == Mode::enforce && !raised_from; }
  auto operator<=>(const ModeSwitch&) const = default;  // NOLINT(modernize-use-nullptr): as for postgres::Source
};

// The switches that operators have made. The later one wins, so replicas agree in whatever order they merge them.
struct ModeSwitches {
  std::map<std::string, ModeSwitch> by_route;  // the empty name stands for every route

  Mode mode_of(const RouteSettings& route) const;

  // Without a mode, the routes follow their config again.
  void set(const std::string& name, std::optional<Mode> mode, std::span<const RouteSettings> routes, WallTime now);
  void merge(const ModeSwitches& other);
  // So that a switch does not come back if the config does.
  void end_raises_of_changed(std::span<const RouteSettings> routes);

  bool operator==(const ModeSwitches&) const = default;
};

}  // namespace bloomgate::gateway
