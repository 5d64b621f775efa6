#include "http/date.hpp"

#include <algorithm>
#include <array>
#include <ctime>

#include "base/text.hpp"

namespace bloomgate::http {

using std::chrono::system_clock;

// The program never calls setlocale(), so names of days and months are English.
std::string format_date(WallTime time) {
  const std::time_t seconds = system_clock::to_time_t(time);
  std::tm parts{};
  gmtime_r(&seconds, &parts);
  std::array<char, 40> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%a, %d %b %Y %H:%M:%S GMT", &parts)};
}

std::optional<WallTime> parse_date(std::string_view text) {
  struct Form {
    const char* format;
    std::size_t length_after_day;  // strptime() alone would accept missing digits and extra spaces
  };
  static constexpr std::array<Form, 3> kForms{
      {{"%a, %d %b %Y %H:%M:%S gmt", 25}, {"%A, %d-%b-%y %H:%M:%S gmt", 23}, {"%a %b %e %H:%M:%S %Y", 21}}};
  // Well inside what WallTime holds, so that callers can add and subtract.
  constexpr std::time_t kLatest = 7'000'000'000;

  const std::string terminated = to_lower(text);  // caches match dates in any case (RFC 9111 section 4.2)
  const std::size_t length_after_day = text.size() - std::min(text.size(), text.find(' '));
  for (const Form& form : kForms) {
    if (length_after_day != form.length_after_day) continue;
    std::tm parts{};
    if (strptime(terminated.c_str(), form.format, &parts) != terminated.c_str() + terminated.size()) continue;
    const int day = parts.tm_mday;
    const std::time_t seconds = timegm(&parts);
    if (parts.tm_mday != day) break;  // such as 31 February
    return system_clock::from_time_t(std::clamp<std::time_t>(seconds, 0, kLatest));
  }
  return std::nullopt;
}

std::string_view date_field(WallTime now) {
  thread_local std::time_t formatted_at = -1;
  thread_local std::string field;
  if (const std::time_t second = system_clock::to_time_t(now); second != formatted_at) {
    formatted_at = second;
    field = "Date: " + format_date(now) + "\r\n";
  }
  return field;
}

}  // namespace bloomgate::http
