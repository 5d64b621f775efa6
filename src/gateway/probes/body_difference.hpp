#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace bloomgate::gateway {

// Where `stored` differs from two bodies that were fetched later and agree there: a JSON pointer, "line 3" or "the
// body". What differs between the two, such as a timestamp, is ignored.
std::optional<std::string> lasting_difference(std::string_view stored, std::string_view first, std::string_view second);

}  // namespace bloomgate::gateway
