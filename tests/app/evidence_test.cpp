#include "app/commands/measure/evidence.hpp"

#include <gtest/gtest.h>

namespace bloomgate::app {
namespace {

using Bursts = std::vector<std::pair<double, double>>;  // requests, and the scans seen

// Each quiet step lasts half a second, and each burst two.
Verdict verdict_on(const std::vector<double>& quiet, const Bursts& bursts, std::size_t confirmations = 2) {
  const auto interval = [](double seconds, double requests, double scans) {
    Interval made{seconds, requests};
    if (scans > 0) made.rise["t"].all = scans;
    return made;
  };
  Evidence evidence{.distinct_requests = 20};
  for (const double scans : quiet) evidence.quiet.push_back(interval(0.5, 0, scans));
  for (const auto& [requests, scans] : bursts) evidence.bursts.push_back(interval(2, requests, scans));
  return evidence.verdict("t", confirmations);
}

std::vector<double> hundred_a_second() {
  return {100, 0, 100, 0, 100, 0};
}

TEST(Evidence, OnAQuietDatabaseEvenOneKeysScansCount) {
  EXPECT_EQ(verdict_on({0, 0, 0}, {{40, 40}, {120, 120}}), Verdict::read);
  EXPECT_EQ(verdict_on({0, 0, 0}, {{40, 2}, {120, 6}}), Verdict::read);
  EXPECT_EQ(verdict_on({0, 0, 0}, {{40, 0}}), Verdict::unread);
}

TEST(Evidence, OneBurstProvesNoRead) {
  EXPECT_EQ(verdict_on({0, 0, 0}, {{40, 40}}), Verdict::unsure);
  EXPECT_EQ(verdict_on({0, 0, 0}, {{40, 500}, {120, 0}}), Verdict::unread);
}

TEST(Evidence, AJobThatIgnoresTheBurstsSizeIsNotTakenForARead) {
  EXPECT_EQ(verdict_on({0, 0, 0}, {{40, 300}, {120, 300}, {360, 300}}, 3), Verdict::unsure);
}

TEST(Evidence, OtherTrafficIsSubtracted) {
  EXPECT_EQ(verdict_on(hundred_a_second(), {{600, 800}, {1800, 2100}}), Verdict::read);
  EXPECT_EQ(verdict_on(hundred_a_second(), {{40, 200}, {700, 300}}), Verdict::unread);
}

TEST(Evidence, ABurstTooSmallToStandOutClearsNoTable) {
  EXPECT_EQ(verdict_on(hundred_a_second(), {{40, 200}, {120, 200}}), Verdict::unsure);
}

TEST(Evidence, ALateReportIsNotOtherTraffic) {
  EXPECT_EQ(verdict_on({0, 5000, 0, 0, 0, 0}, {{40, 40}, {120, 120}}), Verdict::read);
}

}  // namespace
}  // namespace bloomgate::app
