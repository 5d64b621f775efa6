#include <gtest/gtest.h>

#include "net/address.hpp"
#include "net/loop.hpp"

namespace bloomgate::net {
namespace {

bool contains(std::string_view network, std::string_view address) {
  return Network::parse(network).value().contains(Address::parse(address).value());
}

TEST(Network, ComparesWholeAndPartialBytes) {
  EXPECT_TRUE(contains("172.16.0.0/12", "172.31.255.255"));
  EXPECT_FALSE(contains("172.16.0.0/12", "172.32.0.0"));
  EXPECT_TRUE(contains("127.0.0.1", "::ffff:127.0.0.1"));
  EXPECT_TRUE(contains("fd00::/8", "fd12::1"));
  EXPECT_FALSE(contains("0.0.0.0/0", "fd12::1"));
}

TEST(Network, RefusesWhatIsNotOne) {
  for (const char* text : {"", "10.0.0.0/33", "10.0.0/8", "::/129", "10.0.0.0/", "10.0.0.0/-1", "localhost"}) {
    EXPECT_FALSE(Network::parse(text)) << text;
  }
}

TEST(Endpoint, ReadsBackWhatItWrites) {
  for (const char* text : {"127.0.0.1:80", "[::1]:8080", "api.internal:65535"}) {
    EXPECT_EQ(Endpoint::parse(text).value().to_string(), text);
  }
  for (const char* text : {"80", ":80", "::1:80", "host:65536", "host:", "http://host:80", "[host]:80"}) {
    EXPECT_FALSE(Endpoint::parse(text)) << text;
  }
}

TEST(Timer, FiresOnceAtItsLatestDeadlineUnlessCancelledOrDestroyed) {
  Loop loop;
  std::string fired;
  Timer postponed(loop, [&] { fired += "postponed "; });
  Timer hastened(loop, [&] { fired += "hastened "; });
  Timer cancelled(loop, [&] { fired += "cancelled "; });
  Timer last(loop, [&] { loop.stop(); });
  auto destroyed = std::make_unique<Timer>(loop, [&] { fired += "destroyed "; });
  const Instant past = steady_now() - 1s;
  postponed.expire_at(past);
  postponed.expire_after(1h);
  hastened.expire_after(1h);
  hastened.expire_at(past);
  cancelled.expire_at(past);
  cancelled.cancel();
  destroyed->expire_at(past);
  destroyed.reset();
  last.expire_at(past + 1ms);
  loop.run();
  EXPECT_EQ(fired, "hastened ");
}

}  // namespace
}  // namespace bloomgate::net
