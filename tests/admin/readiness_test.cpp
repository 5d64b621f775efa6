#include "admin/readiness.hpp"

#include <gmock/gmock.h>

#include "admin/traffic_history.hpp"

namespace bloomgate::admin {
namespace {

using gateway::Event;
using gateway::Outcome;

Readiness after(std::initializer_list<std::pair<Event, std::uint64_t>> events) {
  gateway::Traffic traffic;
  traffic.outcomes.at(static_cast<std::size_t>(Outcome::observed)).set(1719);
  for (const auto& [event, count] : events) traffic.events.at(static_cast<std::size_t>(event)).set(count);
  return judge_readiness(traffic);
}

TEST(Readiness, SaysHowLittleWasCompared) {
  const Readiness found = after({{Event::compared_absence, 12}, {Event::compared_content, 71}});
  EXPECT_EQ(found.verdict, "too_little");
  EXPECT_THAT(found.text, testing::HasSubstr("83 of 1,719 requests"));
}

TEST(Readiness, CachedAnswersProveLittleWithoutAWrite) {
  EXPECT_EQ(after({{Event::compared_content, 500}}).verdict, "too_little");
  EXPECT_EQ(after({{Event::compared_content, 500}, {Event::would_refetch, 1}}).verdict, "ready");
  EXPECT_EQ(after({{Event::compared_absence, 500}}).verdict, "ready");
}

TEST(Readiness, CachedAnswersThatCouldNotBeComparedProveNothing) {
  EXPECT_EQ(after({{Event::compared_absence, 500}, {Event::would_serve_cached, 15}}).verdict, "too_little");
}

TEST(Readiness, ADisagreementOrARefusalOutweighsAnyAgreement) {
  EXPECT_EQ(after({{Event::compared_absence, 500}, {Event::disagreed_on_content, 1}}).verdict, "disagrees");
  EXPECT_EQ(after({{Event::compared_absence, 500}, {Event::would_limit, 1}}).verdict, "would_refuse");
  EXPECT_EQ(after({{Event::compared_absence, 500}, {Event::served_in_narrow_lane, 800}}).verdict, "would_refuse");
}

TEST(TrafficHistory, CoversOnlyTheTimeAskedFor) {
  const Instant start{1h};
  TrafficHistory history(start);
  gateway::Status status;
  status.routes.emplace_back().settings.name = "a";
  for (int second = 1; second <= 100; ++second) {
    status.routes[0].traffic.server_errors.add(2);
    history.record(status, start + second * 1s);
  }
  EXPECT_EQ(history.last(10s, status, start + 100s).of("a").server_errors.value(), 20U);
  EXPECT_EQ(history.last(1h, status, start + 100s).length, TrafficHistory::kLength);
  EXPECT_EQ(history.since_mark(status, start + 100s).of("a").server_errors.value(), 200U);
}

}  // namespace
}  // namespace bloomgate::admin
