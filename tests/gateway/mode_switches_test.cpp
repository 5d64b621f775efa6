#include "gateway/mode_switches.hpp"

#include <gtest/gtest.h>

#include <vector>

namespace bloomgate::gateway {
namespace {

constexpr WallTime kNoon{12h};

RouteSettings route(const std::string& name, Mode mode = Mode::enforce) {
  RouteSettings made;
  made.name = name;
  made.mode = mode;
  return made;
}

TEST(ModeSwitches, OffCoversLaterRoutesAndConfigsUntilItIsLifted) {
  ModeSwitches switches;
  switches.set("", Mode::off, {}, kNoon);
  EXPECT_EQ(switches.mode_of(route("new")), Mode::off);
  EXPECT_EQ(switches.mode_of(route("new", Mode::observe)), Mode::off);
  switches.set("a", std::nullopt, {}, kNoon);
  EXPECT_EQ(switches.mode_of(route("a", Mode::observe)), Mode::observe);
  EXPECT_EQ(switches.mode_of(route("b")), Mode::off);
  switches.set("", std::nullopt, {}, kNoon);
  EXPECT_EQ(switches.mode_of(route("b")), Mode::enforce);
  EXPECT_EQ(switches.by_route.size(), 1U);
}

TEST(ModeSwitches, EnforceNeverOverrulesALaterConfig) {
  const std::vector routes{route("a", Mode::observe), route("b")};
  ModeSwitches switches;
  switches.set("", Mode::enforce, routes, kNoon);
  EXPECT_EQ(switches.mode_of(routes[0]), Mode::enforce);
  EXPECT_EQ(switches.mode_of(route("a", Mode::off)), Mode::off);
  EXPECT_EQ(switches.mode_of(route("b", Mode::observe)), Mode::observe);
  EXPECT_EQ(switches.mode_of(route("new", Mode::observe)), Mode::observe);

  switches.end_raises_of_changed(routes);
  EXPECT_EQ(switches.mode_of(routes[0]), Mode::enforce);
  switches.end_raises_of_changed(std::vector{route("a")});
  EXPECT_EQ(switches.mode_of(routes[0]), Mode::observe);
}

TEST(ModeSwitches, TheLaterOneWinsInEitherOrderOfMerging) {
  ModeSwitches cut_off;
  cut_off.set("a", std::nullopt, {}, kNoon);
  ModeSwitches other;
  other.set("", Mode::off, {}, kNoon + 1s);
  ModeSwitches merged = cut_off;
  merged.merge(other);
  other.merge(cut_off);
  EXPECT_TRUE(merged == other);
  EXPECT_EQ(merged.mode_of(route("a")), Mode::off);
}

TEST(ModeSwitches, AClockThatIsBehindCanStillSwitch) {
  ModeSwitches switches;
  switches.set("", std::nullopt, {}, kNoon);
  switches.set("", Mode::off, {}, kNoon - 1h);
  EXPECT_EQ(switches.mode_of(route("a")), Mode::off);
}

}  // namespace
}  // namespace bloomgate::gateway
