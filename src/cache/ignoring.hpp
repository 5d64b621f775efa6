#pragma once

#include <string>
#include <string_view>

#include "cache/header_roles.hpp"
#include "cache/options.hpp"

// Which parts of a request a route's cache ignores.
namespace bloomgate::cache {

// The header's role on this route; `role` is its usual one.
Role role_under(const Policy& policy, std::string_view name, Role role);

inline Role role_under(const Policy& policy, std::string_view name) {
  return role_under(policy, name, look_up_header(name).role);
}

// These append the target, or the value of Cookie, without what is ignored. They return whether anything was.
bool append_kept_target(std::string& out, std::string_view target, const Policy& policy);
bool append_kept_cookies(std::string& out, std::string_view cookies, const Policy& policy);

}  // namespace bloomgate::cache
