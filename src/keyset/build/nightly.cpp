#include "keyset/build/nightly.hpp"

#include <ctime>

namespace bloomgate::keyset {
namespace {

constexpr std::time_t kDay = 86'400;

std::time_t utc_offset_at(std::time_t moment) {
  std::tm local{};
  localtime_r(&moment, &local);
  return local.tm_gmtoff;
}

// `shown` is what local clocks show, counted as if it were UTC. mktime() would leave the odd cases to chance.
std::time_t moment_of(std::time_t shown) {
  const std::time_t by_old_offset = shown - utc_offset_at(shown - kDay);
  const std::time_t by_new_offset = shown - utc_offset_at(shown + kDay);
  const auto shows_it = [&](std::time_t moment) { return moment + utc_offset_at(moment) == shown; };
  return shows_it(by_old_offset) || !shows_it(by_new_offset) ? by_old_offset : by_new_offset;
}

}  // namespace

WallTime next_nightly(WallTime after, std::chrono::minutes time_of_day) {
  const std::time_t now = std::chrono::system_clock::to_time_t(after);
  const std::time_t yesterday = (now + utc_offset_at(now)) / kDay * kDay - kDay;
  std::time_t shown = yesterday + std::chrono::seconds(time_of_day).count();
  while (moment_of(shown) <= now) shown += kDay;
  return std::chrono::system_clock::from_time_t(moment_of(shown));
}

}  // namespace bloomgate::keyset
