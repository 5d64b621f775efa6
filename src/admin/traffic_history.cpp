#include "admin/traffic_history.hpp"

#include <algorithm>
#include <span>

namespace bloomgate::admin {
namespace {

void subtract(std::span<Counter> counts, std::span<const Counter> earlier) {
  for (std::size_t i = 0; i < counts.size(); ++i) counts[i].set(counts[i].value() - earlier[i].value());
}

gateway::Traffic growth(gateway::Traffic traffic, const gateway::Traffic& earlier) {
  subtract(traffic.outcomes, earlier.outcomes);
  subtract(traffic.events, earlier.events);
  subtract({&traffic.server_errors, 1}, {&earlier.server_errors, 1});
  subtract(traffic.latency.buckets, earlier.latency.buckets);
  subtract({&traffic.latency.total_nanoseconds, 1}, {&earlier.latency.total_nanoseconds, 1});
  return traffic;
}

}  // namespace

const gateway::Traffic& Period::of(const std::string& route) const {
  static const gateway::Traffic none;
  const auto found = routes.find(route);
  return found == routes.end() ? none : found->second;
}

void TrafficHistory::record(const gateway::Status& status, Instant now) {
  // A route that is removed and comes back counts on from where it stopped.
  Period totals = readings_.back().totals;
  for (const gateway::RouteStatus& route : status.routes) totals.routes[route.settings.name] = route.traffic;
  totals.unrouted = status.unrouted;
  readings_.push_back({now, std::move(totals)});
  while (now - readings_.front().time > kLength) readings_.pop_front();
}

Period TrafficHistory::last(Duration length, const gateway::Status& status, Instant now) const {
  const auto within = std::ranges::lower_bound(readings_, now - length, {}, &Reading::time);
  return since(within == readings_.end() ? readings_.back() : *within, status, now);
}

void TrafficHistory::mark(const gateway::Status& status, Instant now) {
  record(status, now);
  mark_ = readings_.back();
}

Period TrafficHistory::since(const Reading& start, const gateway::Status& status, Instant now) {
  Period period{.length = now - start.time, .unrouted = growth(status.unrouted, start.totals.unrouted)};
  for (const gateway::RouteStatus& route : status.routes) {
    period.routes[route.settings.name] = growth(route.traffic, start.totals.of(route.settings.name));
  }
  return period;
}

}  // namespace bloomgate::admin
