#pragma once

#include "gateway/not_found/lessons.hpp"
#include "gateway/rate_limiter.hpp"
#include "gateway/route_counters.hpp"
#include "gateway/routing/keys.hpp"
#include "gateway/upstream/narrow_lane.hpp"

namespace bloomgate::gateway {

// A route as all workers share it.
struct Route {
  Route(RouteSettings configured, const Settings& gateway);

  bool is_served_from_postgres() const { return !settings.watch.query.empty(); }
  bool has_feed() const { return settings.watch.keys.has_feed; }
  bool applies_to(std::string_view host) const;
  int absent_status() const { return settings.not_found ? settings.not_found->status : 404; }

  // The head of a GET for the key, with `fields` and those that carry parts of the key.
  std::string request_for(std::string_view key, std::string_view fields) const;

  RouteSettings settings;
  PathTemplate path;
  // A hash of all that shapes the route's answers. Entries are stored under it, so a changed route starts afresh.
  std::string definition;
  std::optional<NotFound> own_not_found;  // if there is nothing to learn from the origin

  std::atomic<Mode> mode;
  NarrowLane narrow_lane;
  TokenBucket audit_budget;
  std::shared_ptr<Lessons> lessons = std::make_shared<Lessons>();
  std::shared_ptr<keyset::Watch> watch;
  std::shared_ptr<std::deque<RouteCounters>> counters;  // one for each worker
  bool needs_preload = true;
};

// All that a config reload replaces.
struct Plan {
  Settings settings;
  std::vector<std::shared_ptr<Route>> routes;
  net::Tls listener_tls;
  net::Tls origin_tls;
  std::unique_ptr<RateLimiter> rate_limiter;
};

}  // namespace bloomgate::gateway
