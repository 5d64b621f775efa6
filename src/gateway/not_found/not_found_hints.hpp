#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

namespace bloomgate::gateway {

// What a gateway tells the one that replaces it about a route's absent keys. The answers themselves are not passed
// on, since the new config may have another origin. A client's profile is given as ClientProfile::variant().
struct NotFoundHints {
  std::vector<std::string> profiles;              // those whose 404 was used most recently
  std::map<std::string, std::string> exceptions;  // each key's profile
};

using HintsByRoute = std::map<std::string, NotFoundHints>;

// `obstacle` names a route for which all probes failed, and says why. It is empty if there is none.
using WarmedUp = std::function<void(const std::string& obstacle)>;

}  // namespace bloomgate::gateway
