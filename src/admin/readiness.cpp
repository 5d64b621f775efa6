#include "admin/readiness.hpp"

#include <fmt/format.h>

namespace bloomgate::admin {

Readiness judge_readiness(const gateway::Traffic& observed) {
  using gateway::Event;
  constexpr std::uint64_t kEnoughComparisons = 100;
  const std::uint64_t absences = observed.of(Event::compared_absence);
  const std::uint64_t contents = observed.of(Event::compared_content);
  const std::uint64_t disagreed = observed.of(Event::disagreed_on_absence) + observed.of(Event::disagreed_on_content);
  const std::uint64_t limited = observed.of(Event::would_limit);
  const std::uint64_t held_back = observed.of(Event::served_in_narrow_lane);
  const std::uint64_t varied = observed.of(Event::varied);
  Readiness found{.requests = observed.of(gateway::Outcome::observed),
                  .compared = absences + contents,
                  .after_writes = observed.of(Event::would_refetch)};
  const auto conclude = [&](std::string_view verdict, const std::string& why) {
    const auto digits = [](std::uint64_t number) { return fmt::group_digits(number); };
    found.verdict = verdict;
    found.text = fmt::format(
        "{} Compared: {} of {} requests ({} for absent keys, {} cached). After a write to their rows: {}.", why,
        digits(found.compared), digits(found.requests), digits(absences), digits(contents), digits(found.after_writes));
    if (varied > 0)
      found.text += fmt::format(" Different only where the origin's own answers vary: {}.", digits(varied));
    return found;
  };

  if (disagreed > 0)
    return conclude("disagrees", fmt::format("Not ready: enforcing would have changed {} of the answers.", disagreed));
  if (limited > 0) {
    return conclude(
        "would_refuse",
        fmt::format("Not ready, unless this is a flood: rate_limit would have refused {} of the requests.", limited));
  }
  if (100 * held_back > found.requests) {
    return conclude("would_refuse", fmt::format("Not ready: {} of the requests that the origin served would take the "
                                                "narrow lane, which refuses some under load.",
                                                held_back));
  }
  if (found.compared < kEnoughComparisons) {
    return conclude("too_little", fmt::format("Too early to say: it takes {} comparisons.", kEnoughComparisons));
  }
  if (contents == 0 && observed.of(Event::would_serve_cached) > 0) {
    return conclude("too_little", "Too early to say: none of the cached answers could be compared.");
  }
  if (contents > 0 && found.after_writes == 0) {
    return conclude("too_little",
                    "Too early to say: change a row of each table that the answer shows, and ask for it again.");
  }
  return conclude("ready", "Ready to enforce: no answer would have changed.");
}

}  // namespace bloomgate::admin
