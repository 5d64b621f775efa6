#include <gtest/gtest.h>

#include "gateway/probes/probe_cache.hpp"
#include "gateway/rate_limiter.hpp"
#include "gateway/upstream/fills.hpp"

namespace bloomgate::gateway {
namespace {

constexpr Instant kStart{10h};

net::Address address(const std::string& text) {
  return net::Address::parse(text).value();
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

TEST(ProbeCache, StrangeHostsDisplaceNoSiteThatIsInUse) {
  ProbeCache sites({1, 1});
  sites.record("shop", {}, 1min, kStart);
  for (int i = 0; i < 1100; ++i) sites.record("strange" + std::to_string(i), {}, 1min, kStart);
  sites.records().get()->get("shop")->use_and_check_if_due(kStart + 5min);
  sites.record("newcomer", {}, 1min, kStart + 5min);
  const auto records = sites.records().get();
  EXPECT_EQ(records->size(), ProbeCache::kMaxNames);
  EXPECT_NE(records->get("shop"), nullptr);
  EXPECT_NE(records->get("newcomer"), nullptr);
}

TEST(ProbeCache, ARepeatedNameGetsItsTurnInAFloodOfRandomOnes) {
  ProbeCache sites({1, 1});
  for (int i = 0; i < 1000; ++i) sites.ask_to_probe("random" + std::to_string(i), kStart, nullptr);
  EXPECT_EQ(sites.ask_to_probe("shop", kStart, nullptr), ProbeCache::Turn::refused);
  EXPECT_EQ(sites.ask_to_probe("shop", kStart, nullptr), ProbeCache::Turn::lead);
}

TEST(Fills, APermitThatIsDroppedWakesThoseWhoJoined) {
  Fills fills;
  std::vector<FillEnd> ends;
  const auto note = [&ends](const FillResult& result) { ends.push_back(result.end); };
  {
    const FillPermit permit = fills.lead_or_join("key", note);
    ASSERT_TRUE(permit);
    EXPECT_FALSE(fills.lead_or_join("key", note));
  }
  FillPermit next = fills.lead_or_join("key", note);
  EXPECT_FALSE(fills.lead_or_join("key", note));
  next.finish({FillEnd::unshareable});
  next = {};
  EXPECT_EQ(ends, (std::vector{FillEnd::abandoned, FillEnd::unshareable}));
}

}  // namespace
}  // namespace bloomgate::gateway
