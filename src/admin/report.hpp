#pragma once

#include <string>
#include <vector>

#include "admin/call.hpp"
#include "admin/mode_control.hpp"
#include "admin/traffic_history.hpp"
#include "gateway/stats.hpp"
#include "keyset/status.hpp"

namespace bloomgate::admin {

enum class Phase { starting, ready, draining };

struct KeySetReport {
  std::string name;
  keyset::KeySetSpec spec;
  keyset::WatchStatus status;
};

// One moment of a replica, from which both /status and /metrics are made.
struct Report {
  Phase phase = Phase::starting;
  WallTime started_at;
  WallTime configured_at;  // when the config was last applied
  WallTime time;
  std::string refused_config;  // why the latest reload was refused; empty if it was not
  std::uint64_t keys_checked = 0;
  gateway::Status gateway;
  Period last_10_seconds;
  Period last_minute;
  Period since_configured;
  ModeReport modes;
  keyset::FeedStatus feed;
  std::vector<KeySetReport> route_keys;  // one for each of the gateway's routes
  std::vector<KeySetReport> key_sets;    // those without a route
};

// Empty while absent keys are being answered from the filter.
std::string why_not_protecting(const KeySetReport& keys, const keyset::FeedStatus& feed);
std::string why_not_protecting(const gateway::RouteStatus& route, const KeySetReport& keys,
                               const keyset::FeedStatus& feed);

Json status_json(const Report& report);
Json verification_json(const keyset::Verification& verification);

// In Prometheus's text format.
std::string metrics_text(const Report& report);

inline double unix_seconds(WallTime time) {
  return to_seconds(time.time_since_epoch());
}

}  // namespace bloomgate::admin
