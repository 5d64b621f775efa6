#pragma once

#include <cstdint>
#include <string_view>

namespace bloomgate::gateway {

// Why a request got its outcome.
enum class Reason : std::uint8_t {
  none,
  // It is not the route's business.
  switched_off,
  route_fault,
  excepted,
  not_guarded,
  // Its key proves nothing.
  loading,
  odd_key,
  near_miss,
  absent_key,
  // The row is absent.
  filter_lacks_key,
  remembered_absent,
  lookup_found_none,
  // But the origin must say so.
  exception,
  unlearned,
  // The cache.
  login,
  headers,
  uncacheable,
  not_cached,
  in_memory,
  in_redis,
  revalidating,
  joined_fill,
  filled,
  // Failures.
  rate_limit,
  postgres_down,
  origin_failed,
};

// Why a guarded request is forwarded, as it is counted.
struct Cause {
  std::string_view name;  // a literal
  std::string_view header = {};
};

// For metrics and Cache-Status.
std::string_view name_of(Reason reason);

// A sentence for people.
std::string_view describe(Reason reason);

}  // namespace bloomgate::gateway
