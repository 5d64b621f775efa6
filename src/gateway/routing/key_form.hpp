#pragma once

#include <cstdint>

namespace bloomgate::gateway {

// How a request fits a route, from worst to best.
enum class KeyForm : std::uint8_t {
  no_match,
  sub_path,  // the route's path with more segments after it
  near,      // a path that differs from the template by case or slashes, or a key given twice
  odd,       // a key that is not canonical
  untyped,   // the table has not been seen yet
  canonical,
  list,      // the route has no key
  excepted,  // a sibling path
};

}  // namespace bloomgate::gateway
