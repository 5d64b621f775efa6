#include "app/commands/measure/evidence.hpp"

#include <algorithm>
#include <cmath>
#include <span>

namespace bloomgate::app {
namespace {

constexpr Evidence::Count kAll = &postgres::Scans::all;
constexpr double kDeviations = 3;    // a rise counts once it is this far above other traffic
constexpr double kDrift = 0.1;       // how much other traffic's rate is taken to wander
constexpr double kLargestRatio = 2;  // between two bursts' scans for each request, if both are ours

double rise_of(const Interval& interval, const std::string& table, Evidence::Count count) {
  const auto scans = interval.rise.find(table);
  return scans == interval.rise.end() ? 0 : scans->second.*count;
}

struct Background {
  double expected = 0;
  double deviation = 0;
};

// What other traffic adds to a count in so many seconds.
Background background(const std::vector<Interval>& quiet, const std::string& table, Evidence::Count count,
                      double seconds) {
  if (steps_with_scans(quiet, table) < std::max<std::size_t>(2, quiet.size() / 4)) return {};  // only late reports
  double total = 0;
  double watched = 0;
  for (const Interval& each : quiet) {
    total += rise_of(each, table, count);
    watched += each.seconds;
  }
  const double rate = total / watched;
  // Sessions report in steps, and it is chance whether a step falls inside an interval.
  double steps = 0;
  for (const Interval& each : quiet) steps += std::pow(rise_of(each, table, count) - rate * each.seconds, 2);
  steps /= static_cast<double>(quiet.size() - 1);
  const double expected = rate * seconds;
  const double stretch = seconds / watched;  // an error in the rate grows by this
  const double variance =
      steps * (1 + stretch * stretch) + std::abs(expected) * (1 + stretch) + std::pow(kDrift * expected, 2);
  return {expected, std::sqrt(variance)};
}

Estimate estimate_from(const std::vector<Interval>& quiet, const Interval& burst, const std::string& table,
                       Evidence::Count count) {
  const Background other = background(quiet, table, count, burst.seconds);
  return {(rise_of(burst, table, count) - other.expected) / burst.requests, other.deviation / burst.requests};
}

}  // namespace

std::size_t steps_with_scans(const std::vector<Interval>& quiet, const std::string& table) {
  return static_cast<std::size_t>(
      std::ranges::count_if(quiet, [&](const Interval& each) { return each.rise.contains(table); }));
}

std::set<std::string> Evidence::tables() const {
  std::set<std::string> names;
  for (const Interval& burst : bursts) {
    for (const auto& [table, scans] : burst.rise) names.insert(table);
  }
  return names;
}

Verdict Evidence::verdict(const std::string& table, std::size_t confirmations) const {
  // Other traffic only adds, so one burst with too few scans settles it, even for a table that only one key needs.
  const auto is_too_few = [&](const Interval& burst) {
    return rise_of(burst, table, kAll) < burst.requests / distinct_requests / 2;
  };
  if (std::ranges::any_of(bursts, is_too_few)) return Verdict::unread;

  const auto stands_out = [](const Estimate& seen) { return seen.per_request > kDeviations * seen.error; };
  const Estimate last = estimate(table);
  if (!stands_out(last)) {
    const bool would_have = last.per_request + 2 * kDeviations * last.error < 1 && kDeviations * last.error < 0.5;
    return would_have ? Verdict::unread : Verdict::unsure;
  }
  if (bursts.size() < confirmations) return Verdict::unsure;
  const auto agrees = [&](const Interval& burst) {
    const Estimate seen = estimate_from(quiet, burst, table, kAll);
    const auto [least, most] = std::minmax(seen.per_request, last.per_request);
    return stands_out(seen) && most < kLargestRatio * least;
  };
  return std::ranges::all_of(std::span(bursts).last(confirmations), agrees) ? Verdict::read : Verdict::unsure;
}

Estimate Evidence::estimate(const std::string& table, Count count) const {
  return estimate_from(quiet, bursts.back(), table, count);
}

double Evidence::requests_to_settle(const std::string& table, double seconds) const {
  return 3 * kDeviations * background(quiet, table, kAll, seconds).deviation;
}

}  // namespace bloomgate::app
