#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "keyset/build/builder.hpp"

namespace bloomgate::keyset {

// Decides when each key set needs a builder, and runs a few at a time at a low priority.
class Scheduler {
 public:
  using Reported = std::function<void(const Verification&)>;

  Scheduler(const RegistryOptions& options, const std::optional<redis::Options>& redis, Poller& poller);
  ~Scheduler() { stop(); }

  // Retires all key sets, and waits for their builders.
  void stop();

  // It is looked after until it is retired.
  void add(std::shared_ptr<KeySet> key_set);
  // Has it look at the key sets' views again.
  void wake() { changed_.notify_all(); }
  // Starts a load from the table after this call.
  void request(const KeySet& key_set, Reported done);

  // Fills in what builders know: progress, reports, the next rebuild and a fault in the set-up.
  void describe(const KeySet& key_set, WatchStatus& status) const;

 private:
  enum class Reason { requested, start, distrust, overflow, expiry, growth, deletes, nightly, sharing };

  struct Plan {
    std::shared_ptr<KeySet> key_set;
    std::optional<Reason> running;
    Progress progress;
    std::vector<Reported> requests;

    WallTime night;
    Instant not_before;             // for anything that was not requested
    Instant at_leisure_not_before;  // for what can wait, since the filter still serves
    Instant next_sharing;
    int failures_in_a_row = 0;

    std::optional<Verification> last_report;
    std::string setup_fault;
    std::uint64_t passed = 0;
    std::uint64_t failed = 0;
  };

  struct Outcome {
    enum class Kind { passed, deferred, outage, setup_fault, mismatch };
    Kind kind = Kind::passed;
    Verification report;
  };

  void work();
  void work_until_stopped();
  void tidy(std::unique_lock<std::mutex>& lock);
  std::optional<Reason> due(const Plan& plan, Instant now) const;
  Instant expiry_of(const Plan& plan, const Build& build) const;
  Instant next_look(Instant now) const;
  void run(Plan& plan, Reason reason, std::unique_lock<std::mutex>& lock);
  Outcome attempt(Plan& plan, Reason reason, WallTime night);
  void record(Plan& plan, Reason reason, const Outcome& outcome);

  const Builder::Context context_;
  const Duration spread_;  // how long after the nightly time this replica's turn comes

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Plan> plans_;
  std::vector<std::shared_ptr<Build>> builds_;
  bool stopped_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace bloomgate::keyset
