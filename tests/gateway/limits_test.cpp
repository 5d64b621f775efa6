#include <gtest/gtest.h>

#include "gateway/not_found/lessons.hpp"
#include "gateway/rate_limiter.hpp"
#include "gateway/upstream/narrow_lane.hpp"

namespace bloomgate::gateway {
namespace {

constexpr Instant kStart{10h};

net::Address address(const std::string& text) {
  return net::Address::parse(text).value();
}

TEST(NarrowLane, OnlyErrorsDrainItsBudget) {
  NarrowLane lane({.max_concurrent = 1, .errors_per_second = 2});
  const auto pass = [&](bool with_error, Instant now) {
    if (!lane.try_enter(now)) return false;
    EXPECT_FALSE(lane.try_enter(now));
    lane.leave(with_error, now);
    return true;
  };
  for (int i = 0; i < 100; ++i) ASSERT_TRUE(pass(false, kStart));
  EXPECT_TRUE(pass(true, kStart));
  EXPECT_TRUE(pass(true, kStart));
  EXPECT_FALSE(pass(false, kStart));
  EXPECT_TRUE(pass(true, kStart + 500ms));
}

TEST(NarrowLane, ForgetsWhatWasServedLongAgo) {
  NarrowLane lane({});
  lane.note_served("/products/top", kStart);
  EXPECT_TRUE(lane.served_lately("/products/top", kStart + 9min));
  EXPECT_FALSE(lane.served_lately("/products/other", kStart));
  EXPECT_FALSE(lane.served_lately("/products/top", kStart + 21min));
}

TEST(RateLimiter, AThousandFloodersLimitHardlyAnyoneElse) {
  RateLimiter limiter({1, 1});
  const auto client = [](int network, int number) {
    return address("10." + std::to_string(network) + "." + std::to_string(number / 256) + "." +
                   std::to_string(number % 256));
  };
  int bystanders_limited = 0;
  for (int i = 0; i < 1000; ++i) {
    limiter.charge(client(0, i), kStart);
    ASSERT_EQ(limiter.charge(client(0, i), kStart), 1s);
  }
  for (int i = 0; i < 1000; ++i) bystanders_limited += limiter.charge(client(1, i), kStart) > 0s ? 1 : 0;
  EXPECT_LT(bystanders_limited, 5);
}

TEST(RateLimiter, CountsAnIpv6NetworkAsOneClient) {
  RateLimiter limiter({1, 1});
  EXPECT_EQ(limiter.charge(address("2001:db8::1"), kStart), 0s);
  EXPECT_EQ(limiter.charge(address("2001:db8::2"), kStart), 1s);
  EXPECT_EQ(limiter.charge(address("2001:db8:0:1::1"), kStart), 0s);
}

TEST(Lessons, StrangeHostsDisplaceNoSiteThatIsInUse) {
  Lessons lessons;
  const auto record = [&](const std::string& host, Instant now) {
    auto lesson = std::make_shared<Lesson>();
    lesson->answer.emplace();
    lessons.record("p" + host + "\n\n\n", lesson, now);
  };
  record("shop", kStart);
  for (int i = 0; i < 600; ++i) record("strange" + std::to_string(i), kStart);
  lessons.book().get()->find("pshop\n\n\n")->last_used = kStart + 5min;
  record("newcomer", kStart + 5min);
  const auto book = lessons.book().get();
  EXPECT_EQ(book->lessons.size(), 512);
  EXPECT_NE(book->find("pshop\n\n\n"), nullptr);
  EXPECT_NE(book->find("pnewcomer\n\n\n"), nullptr);
}

}  // namespace
}  // namespace bloomgate::gateway
