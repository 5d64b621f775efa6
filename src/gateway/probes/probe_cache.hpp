#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "base/published.hpp"
#include "base/text.hpp"
#include "base/token_bucket.hpp"
#include "gateway/not_found/not_found.hpp"
#include "gateway/recent_set.hpp"

namespace bloomgate::gateway {

struct ProbeFinding {
  std::string why_not;  // empty if the origin behaved as hoped
  std::optional<NotFound> answer;
  int key_style = 0;             // of the invented keys that worked
  bool is_inconclusive = false;  // `why_not` is a failure, and says nothing of how the origin answers
};

// What probes found, by a site's or a variant's name. Clients choose those, so their number and the rate of new probes
// are bounded, and one probe at a time runs for each. Safe from any thread.
class ProbeCache {
 public:
  static constexpr Duration kReviewAfter = 60s;
  static constexpr Duration kReviewRefusalAfter = 10s;
  static constexpr Duration kRetryAfter = 1s;
  static constexpr Duration kLongestWait = 1s;  // of a request, for probes
  static constexpr std::size_t kMaxNames = 1024;

  struct Record : ProbeFinding {
    // Notes a use. It is true for one caller, now and then.
    bool use_and_check_if_due(Instant now) const;

    mutable std::atomic<Instant> review_at;
    mutable std::atomic<Instant> last_used;
  };

  struct Records : std::unordered_map<std::string, std::shared_ptr<const Record>, TextHash, std::equal_to<>> {
    const Record* get(std::string_view name) const;
  };

  explicit ProbeCache(Rate new_names) : rate_(new_names) { records_.set(std::make_shared<Records>()); }

  const Published<Records>& records() const { return records_; }

  enum class Turn {
    lead,  // probe, then call finish()
    wait,
    refused,  // past a bound
  };

  // With `lead` and `wait`, `wake` is called once, on any thread, when it is worth looking again.
  Turn ask_to_probe(std::string_view name, Instant now, std::function<void()> wake);
  // The probes are slow: nobody waits for them any longer.
  void stop_waiting(std::string_view name);
  void finish(std::string_view name);

  void record(std::string_view name, ProbeFinding finding, Duration lifetime, Instant now);
  void forget_all_starting_with(std::string_view prefix);

 private:
  struct Running {
    std::vector<std::function<void()>> waiting;
    bool is_slow = false;
  };

  const Rate rate_;
  Published<Records> records_;
  std::mutex mutex_;  // for changes of the records, and all below
  std::map<std::string, Running, std::less<>> running_;
  RecentSet turned_away_{4096, 1min};
  TokenBucket new_budget_;
  TokenBucket repeated_budget_;
};

}  // namespace bloomgate::gateway
