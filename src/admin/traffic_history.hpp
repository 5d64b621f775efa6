#pragma once

#include <deque>
#include <map>
#include <string>

#include "gateway/stats.hpp"

namespace bloomgate::admin {

// What was counted during some time.
struct Period {
  Duration length = 0s;
  std::map<std::string, gateway::Traffic> routes;
  gateway::Traffic unrouted;

  const gateway::Traffic& of(const std::string& route) const;
};

// The counters as they stood at each of the last sixty seconds.
class TrafficHistory {
 public:
  static constexpr Duration kLength = 1min;

  explicit TrafficHistory(Instant start) : readings_{{start}}, mark_{start} {}

  void record(const gateway::Status& status, Instant now);
  // From the oldest reading within `length`, or else the latest one, to `status`.
  Period last(Duration length, const gateway::Status& status, Instant now) const;

  void mark(const gateway::Status& status, Instant now);
  Period since_mark(const gateway::Status& status, Instant now) const { return since(mark_, status, now); }

 private:
  struct Reading {
    Instant time;
    Period totals = {};
  };

  static Period since(const Reading& start, const gateway::Status& status, Instant now);

  std::deque<Reading> readings_;  // never empty
  Reading mark_;
};

}  // namespace bloomgate::admin
