#pragma once

#include <string>
#include <vector>

#include "app/commands/measure/origin_client.hpp"

namespace bloomgate::app {

struct ApiPath {
  std::string path;                  // a template
  std::vector<std::string> queries;  // examples of what clients add to it; the first has only what is required
  bool has_get = true;
  std::vector<std::string> parameters;  // the names of all that the description gives for the query
};

// The paths of an OpenAPI 3 or Swagger 2 description, in JSON or YAML. Throws SetupError.
std::vector<ApiPath> parse_openapi(const std::string& text);

// The same from a file or a URL. `host` and `login` are sent only if the URL is the origin's.
std::vector<ApiPath> load_openapi(const std::string& place, const http::Origin& origin, const std::string& host,
                                  const Headers& login);

}  // namespace bloomgate::app
