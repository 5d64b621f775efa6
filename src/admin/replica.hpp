#pragma once

#include "admin/api.hpp"
#include "admin/call.hpp"
#include "admin/key_checker.hpp"
#include "admin/mode_control.hpp"
#include "admin/report.hpp"

namespace bloomgate::admin {

// What the endpoints look at and act on. It belongs to the admin loop.
struct Replica {
  net::Loop& loop;
  gateway::Gateway& gateway;
  keyset::Registry& registry;
  Api::ConfigReloader reload_config;
  ModeControl modes;
  KeyChecker key_checker{registry, loop};
  std::vector<std::shared_ptr<KeySet>> key_sets;
  Phase phase = Phase::starting;
  WallTime started_at = wall_now();
  std::string refused_config;
  TrafficHistory history{steady_now()};
  WallTime configured_at = started_at;
};

}  // namespace bloomgate::admin
