#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <tuple>

#include "gateway/lane/adaptive_limit.hpp"
#include "gateway/lane/client_scores.hpp"
#include "gateway/recent_set.hpp"
#include "gateway/settings.hpp"

namespace bloomgate::gateway {

// Holds back requests that look guarded but that nothing proves absent or real, so that a flood of them leaves the
// origin room. Clients whose requests here succeed are not held back. The rest share what the origin has room for, and
// the one with the fewest failures goes first. All routes share one lane, as they share the origin. Safe from any
// thread.
class NarrowLane {
 public:
  static constexpr Duration kLongestWait = 5s;
  static constexpr std::size_t kMaxWaiting = 10'000;

  static constexpr int kExcusedFailures = 3;  // of a client whose request is of a kind that succeeds

  struct Request {
    std::uint64_t client = 0;   // a hash
    std::string_view target;    // with its host; empty unless it is a GET or HEAD
    bool is_plausible = false;  // a lenient server would read a key in it that the filter holds
    bool may_earn = true;       // false for OPTIONS and the like, which succeed for any key
    std::uint64_t kind = 0;     // a hash that like requests share, whoever sends them
  };

  // A request's standing in the lane, from enter() until leave() or a refusal.
  struct Pass {
    std::uint64_t client = 0;
    std::uint64_t kind = 0;
    int score = 0;
    int kind_score = 0;
    std::uint64_t number = 0;
    bool is_trusted = false;
    bool may_earn = false;
    bool is_error_limited = true;
    bool takes_allowance = false;
    bool ran_alone = false;
    Instant admitted_at;

    // Clients that nothing tells apart, as in a flood from many addresses, go by how requests of their kind have fared.
    // Among equals the newest goes first: in a queue that is too long, the oldest is about to give up anyway.
    std::tuple<int, int, std::uint64_t> rank() const {
      return {score + (kind_score > 0 ? kExcusedFailures : 0), kind_score, number};
    }
  };

  enum class Admission { admitted, waiting, refused };
  using Wake = std::function<void(Admission)>;

  void configure(const NarrowLaneSettings& settings);

  // After `waiting`, the pass must stay where it is until `wake` has been called, on any thread, or give_up() is true.
  Admission enter(const Request& request, Pass& pass, Instant now, Wake wake);
  bool give_up(const Pass& pass);

  // A slow request stops taking up the allowance, or a few could close the lane.
  void release_allowance(Pass& pass, Instant now);
  // `status` is zero if the origin did not answer.
  void leave(Pass& pass, std::string_view target, int status, Instant now);

 private:
  struct Waiter {
    Pass* pass;
    Wake wake;
  };

  using Rank = std::tuple<int, int, std::uint64_t>;

  Admission try_admit(Pass& pass, Instant now);
  void admit_waiting(Instant now);

  ClientScores scores_;
  RecentSet served_{8192, 10min};

  std::mutex mutex_;
  NarrowLaneSettings settings_;
  AdaptiveLimit allowance_;
  TokenBucket error_budget_;
  TokenBucket failures_;
  Instant calm_from_;
  std::map<Rank, Waiter, std::greater<>> waiting_;
  std::size_t in_flight_ = 0;
  std::size_t in_allowance_ = 0;
  std::uint64_t entries_ = 0;
};

}  // namespace bloomgate::gateway
