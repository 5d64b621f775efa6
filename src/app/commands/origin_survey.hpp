#pragma once

#include <string>
#include <vector>

#include "gateway/settings.hpp"

namespace bloomgate::app {

struct Finding {
  enum class Level { ok, warning, fault };
  Level level = Level::ok;
  std::string text;  // with its mend, unless all is well
};

struct OriginSurvey {
  std::vector<Finding> findings;
  std::string better_path;  // set if the origin wants the route's trailing slash added or removed
  bool needs_override_private = false;
};

constexpr std::size_t kKeysToTry = 5;

// Asks the origin, without credentials, for `keys` until it serves one, and for one that does not exist.
OriginSurvey survey_origin(const http::OriginOptions& origin, const gateway::RouteSettings& route,
                           const std::vector<postgres::KeyType>& types, const std::vector<std::string>& keys);

// Common words, such as "search", that the origin serves in the place of a route's only key part.
std::vector<std::string> find_sibling_paths(const http::OriginOptions& origin, const gateway::RouteSettings& route);

}  // namespace bloomgate::app
