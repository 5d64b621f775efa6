#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/clock.hpp"

namespace bloomgate::http {

// "Sun, 06 Nov 1994 08:49:37 GMT"
std::string format_date(WallTime time);

// Reads the three forms of RFC 9110 section 5.6.7. Dates beyond what WallTime holds are clamped.
std::optional<WallTime> parse_date(std::string_view text);

// "Date: ...\r\n", formatted once a second. Valid until this thread's next call.
std::string_view date_field(WallTime now);

}  // namespace bloomgate::http
