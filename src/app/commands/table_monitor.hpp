#pragma once

#include <set>

#include "app/config/config.hpp"
#include "gateway/gateway.hpp"
#include "postgres/connection.hpp"

namespace bloomgate::app {

// Keeps track of what the catalog says of each route's and key set's tables, and logs what an operator must act on.
// Calls block, for a few seconds at most if PostgreSQL is silent.
class TableMonitor {
 public:
  TableMonitor(std::string config_path, const std::string& connection_string)
      : config_path_(std::move(config_path)), connection_(connection_string) {}

  // Looks at those that are unknown or have a fault, and for new foreign keys. Returns when to call it again.
  // The first call throws SetupError for a route that lacks what the type of its key calls for, which is a bad config.
  Duration refresh(const Config& config);

  // The states under another config, without adopting it. Throws the first fault of a route or key set that is new in
  // it, or postgres::Outage. Those that `running` has too are not looked at, so they reload while PostgreSQL is down.
  gateway::TableStates inspect_changes(const Config& wanted, const Config& running) const;
  void adopt(const gateway::TableStates& states);

  const gateway::TableStates& states() const { return states_; }

 private:
  void forget_those_with_other_foreign_keys(const Config& config);
  void note(const std::string& name, const gateway::TableState& state);

  std::string config_path_;
  postgres::Connection connection_;
  gateway::TableStates states_;
  std::set<std::string> outdated_;
  bool has_logged_outage_ = false;
};

}  // namespace bloomgate::app
