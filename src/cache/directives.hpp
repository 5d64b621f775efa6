#pragma once

#include <optional>
#include <string_view>

#include "base/clock.hpp"
#include "http/message.hpp"

namespace bloomgate::cache {

// What a number of seconds that overflows stands for (RFC 9111 section 1.2.2).
constexpr Duration kForever = std::chrono::seconds(std::int64_t{1} << 31);

// Nothing unless `text` is all digits.
std::optional<Duration> parse_delta_seconds(std::string_view text);

// Returns the first member of a comma-separated list, trimmed, and leaves the rest. Commas in quotes do not count.
std::string_view take_member(std::string_view& list);

// The Cache-Control fields of a request or a response (RFC 9111 section 5.2). Of repeated directives the first counts,
// and one whose number is malformed counts as zero (section 4.2.1). Lists of field names after `private` and `no-cache`
// are passed over, so that the directive applies to the whole response.
struct CacheControl {
  bool no_store = false;
  bool no_cache = false;
  bool is_private = false;
  bool is_public = false;
  bool must_revalidate = false;
  bool proxy_revalidate = false;
  bool must_understand = false;
  bool only_if_cached = false;
  std::optional<Duration> max_age;
  std::optional<Duration> s_maxage;
  std::optional<Duration> stale_if_error;
  std::optional<Duration> stale_while_revalidate;
  std::optional<Duration> min_fresh;
  std::optional<Duration> max_stale;

  // Without Cache-Control, "Pragma: no-cache" stands for it.
  static CacheControl parse(const http::Fields& fields);

  // From CDN-Cache-Control, which then stands in place of Cache-Control and Expires (RFC 9213 section 2.2).
  static std::optional<CacheControl> parse_targeted(const http::Fields& fields);
  bool operator==(const CacheControl&) const = default;
};

}  // namespace bloomgate::cache
