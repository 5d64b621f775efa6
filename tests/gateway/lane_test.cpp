#include <gtest/gtest.h>

#include <deque>

#include "base/hash.hpp"
#include "gateway/lane/narrow_lane.hpp"

namespace bloomgate::gateway {
namespace {

using Admission = NarrowLane::Admission;

constexpr Instant kStart{10h};

std::uint64_t client(int number) {
  return hash64(std::to_string(number));
}

// The status that a request gets at once, or 0 if it has to wait.
int ask(NarrowLane& lane, int who, std::string_view target, int status, Instant now) {
  NarrowLane::Pass pass;
  const Admission admission = lane.enter({client(who), target}, pass, now, nullptr);
  if (admission == Admission::waiting) return lane.give_up(pass) ? 0 : -1;
  if (admission == Admission::refused) return 503;
  lane.leave(pass, target, status, now);
  return status;
}

TEST(NarrowLane, OnlyErrorsDrainAnErrorCeiling) {
  NarrowLane lane;
  lane.configure({.errors_per_second = 2});
  for (int i = 0; i < 100; ++i) ASSERT_EQ(ask(lane, i, "", 200, kStart), 200);
  EXPECT_EQ(ask(lane, -1, "", 404, kStart), 404);
  EXPECT_EQ(ask(lane, -1, "", 404, kStart), 404);
  EXPECT_EQ(ask(lane, -1, "", 200, kStart), 503);
  EXPECT_EQ(ask(lane, -1, "", 404, kStart + 500ms), 404);
}

TEST(NarrowLane, AConcurrencyCeilingHoldsForTrustedClientsToo) {
  NarrowLane lane;
  lane.configure({.max_concurrent = 1});
  ask(lane, 1, "", 200, kStart);
  NarrowLane::Pass held;
  ASSERT_EQ(lane.enter({client(1)}, held, kStart, nullptr), Admission::admitted);
  EXPECT_EQ(ask(lane, 1, "", 200, kStart), 0);
}

TEST(NarrowLane, APreflightEarnsNoTrust) {
  NarrowLane lane;
  NarrowLane::Pass pass;
  for (int i = 0; i < 3; ++i) {
    lane.enter({.client = client(1), .may_earn = false}, pass, kStart, nullptr);
    EXPECT_FALSE(pass.is_trusted);
    lane.leave(pass, {}, 204, kStart);
  }
}

TEST(NarrowLane, ForgetsWhatWasServedLongAgo) {
  NarrowLane lane;
  lane.configure({.errors_per_second = 0.0001});
  ask(lane, 1, "/products/top", 200, kStart);
  ask(lane, 2, "/products/x", 404, kStart);
  EXPECT_EQ(ask(lane, 2, "/products/other", 200, kStart), 503);
  EXPECT_EQ(ask(lane, 2, "/products/top", 200, kStart + 21min), 503);
  EXPECT_EQ(ask(lane, 2, "/products/top", 200, kStart + 9min), 200);
}

// An origin whose workers take 10 ms a request, behind a lane, in simulated time.
class Simulation {
 public:
  explicit Simulation(int workers) : free_at_(workers, kStart) {}

  struct Results {
    std::vector<Duration> latencies;
    int refused = 0;

    Duration median() {
      std::ranges::sort(latencies);
      return latencies.at(latencies.size() / 2);
    }
  };

  void send_at(Instant time, int who, int status, Results& results) {
    events_.emplace(time, [this, who, status, &results] { enter(who, status, results); });
  }

  void run() {
    while (!events_.empty()) {
      const auto event = events_.extract(events_.begin());
      now_ = event.key();
      event.mapped()();
    }
  }

 private:
  void enter(int who, int status, Results& results) {
    NarrowLane::Pass& pass = passes_.emplace_back();
    const auto conclude = [this, &pass, status, &results, sent = now_](Admission admission) {
      if (admission == Admission::refused) return static_cast<void>(++results.refused);
      Instant& worker = *std::ranges::min_element(free_at_);
      worker = std::max(worker, now_) + 10ms;
      results.latencies.push_back(worker - sent);
      events_.emplace(worker, [this, &pass, status] { lane_.leave(pass, {}, status, now_); });
    };
    const Admission admission =
        lane_.enter({.client = client(who), .kind = client(1'000'000 + status)}, pass, now_, conclude);
    if (admission != Admission::waiting) return conclude(admission);
    events_.emplace(now_ + NarrowLane::kLongestWait,
                    [this, &pass, &results] { results.refused += lane_.give_up(pass) ? 1 : 0; });
  }

  NarrowLane lane_;
  Instant now_;
  std::vector<Instant> free_at_;
  std::deque<NarrowLane::Pass> passes_;
  std::multimap<Instant, std::function<void()>> events_;
};

TEST(NarrowLane, AFloodCostsRealClientsNoAnswerAndLittleTime) {
  for (const auto& [addresses, status] : {std::pair{1, 404}, {10'000, 404}, {1, 301}}) {
    Simulation simulation(4);
    Simulation::Results flood;
    Simulation::Results regular;
    Simulation::Results newcomers;
    for (int i = 0; i < 80'000; ++i) simulation.send_at(kStart + 1s + i * 500us, i % addresses, status, flood);
    for (int i = 0; i < 400; ++i) simulation.send_at(kStart + i * 100ms, -1, 200, regular);
    for (int i = 0; i < 300; ++i) simulation.send_at(kStart + 2s + i * 100ms, -2 - i, 200, newcomers);
    simulation.run();
    EXPECT_EQ(regular.refused + newcomers.refused, 0) << addresses;
    EXPECT_LE(regular.median(), 30ms) << addresses;
    EXPECT_LE(newcomers.median(), 30ms) << addresses;
    EXPECT_GT(flood.latencies.size(), 40 * 300) << "the origin's room went unused";
  }
}

TEST(NarrowLane, RefusesNothingThatTheOriginHasRoomFor) {
  Simulation simulation(100);
  Simulation::Results flood;
  for (int i = 0; i < 50'000; ++i) simulation.send_at(kStart + i * 200us, 1, 404, flood);
  simulation.run();
  EXPECT_EQ(flood.refused, 0);
  EXPECT_LE(flood.median(), 12ms);
}

}  // namespace
}  // namespace bloomgate::gateway
