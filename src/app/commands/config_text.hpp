#pragma once

#include <string>
#include <vector>

#include "app/commands/route_proposal.hpp"

// Writes configs, and lines to paste into them.
namespace bloomgate::app {

// An entry of depends_on, with its comma and any remark.
std::string dependency_line(const PlannedDependency& entry);

// A commented config that holds no secret.
std::string config_text(const InitOptions& options, const http::Origin& origin,
                        const std::vector<RouteProposal>& proposals);

}  // namespace bloomgate::app
