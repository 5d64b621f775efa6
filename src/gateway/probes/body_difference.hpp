#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace bloomgate::gateway {

constexpr std::size_t kMaxShownBytes = 200;  // of a field or a path, in the log and on the status page

struct BodyDifference {
  std::optional<std::string> field;  // a JSON pointer, "line 3" or "the body"
  bool is_known = true;              // false if the bodies vary too much to tell
};

// Where `stored` differs from two bodies that were fetched later and agree there. What differs between the two, such as
// a timestamp, is ignored. All three have this Content-Encoding.
BodyDifference lasting_difference(std::string_view stored, std::string_view first, std::string_view second,
                                  std::string_view encoding);

}  // namespace bloomgate::gateway
