#pragma once

#include <mutex>

#include "base/token_bucket.hpp"
#include "gateway/stats.hpp"

namespace bloomgate::gateway {

// One worker's counts for one route. They last across changes of config. Only status reports contend for the lock.
class alignas(64) RouteCounters {
 public:
  Traffic traffic;
  TokenBucket second_fetches;  // of observe mode

  // `reason` must be a literal. Clients choose header names, so only so many are kept.
  void note_bypass(std::string_view reason, std::string_view header);
  void note(Disagreement disagreement);
  void note(OutdatedHit hit);
  void add_to(RouteStatus& status) const;

 private:
  mutable std::mutex mutex_;
  std::map<std::string_view, std::uint64_t> bypasses_;
  std::map<std::string, std::uint64_t, std::less<>> bypassing_headers_;
  std::vector<Disagreement> disagreements_;
  std::vector<OutdatedHit> outdated_hits_;
};

}  // namespace bloomgate::gateway
