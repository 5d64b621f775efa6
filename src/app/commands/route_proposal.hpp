#pragma once

#include <functional>
#include <string>
#include <vector>

#include "app/commands/init.hpp"
#include "app/commands/measure/dependency_plan.hpp"
#include "app/commands/openapi.hpp"

namespace bloomgate::app {

// What `init` found out about one path.
struct RouteProposal {
  gateway::RouteSettings route;
  std::string why_left_out;  // if set, there is no route, and only the path counts
  std::vector<postgres::KeyType> types;
  DependencyPlan dependencies;
  bool reads_primary = false;
  bool needs_override_private = false;
  std::vector<std::string> notes;  // what could not be worked out, and what the operator should know
};

// Examines one path after another.
class RouteProposer {
 public:
  // `all_paths` are the API's other paths too. Throws SetupError or postgres::Outage, as propose() does.
  RouteProposer(const InitOptions& options, const http::Origin& origin, const std::vector<ApiPath>& all_paths);

  RouteProposal propose(const ApiPath& path, const std::function<void(double share)>& on_progress);

 private:
  class Study;

  const InitOptions& options_;
  const std::vector<ApiPath>& all_paths_;
  http::OriginOptions origin_;
  OriginClient client_;
  postgres::Catalog catalog_;
  ReadMeter meter_;
  bool is_standby_;
};

}  // namespace bloomgate::app
