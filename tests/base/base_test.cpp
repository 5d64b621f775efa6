#include <gtest/gtest.h>

#include "base/hash.hpp"
#include "base/histogram.hpp"
#include "base/published.hpp"
#include "base/token_bucket.hpp"

namespace bloomgate {
namespace {

constexpr Instant kStart{1h};

TEST(TokenBucket, AllowsItsBurstAndThenItsRate) {
  constexpr Rate kRate{10, 3};
  TokenBucket bucket;
  for (int i = 0; i < 3; ++i) EXPECT_TRUE(bucket.try_take(kRate, kStart));
  EXPECT_FALSE(bucket.try_take(kRate, kStart));
  EXPECT_EQ(bucket.wait(kRate, kStart), 100ms);
  EXPECT_TRUE(bucket.try_take(kRate, kStart + 100ms));
  EXPECT_FALSE(bucket.try_take(kRate, kStart + 150ms));
}

TEST(TokenBucket, RepaysDebtBeforeItGivesAgain) {
  constexpr Rate kRate{10, 1};
  TokenBucket bucket;
  for (int i = 0; i < 5; ++i) bucket.take(kRate, kStart);
  EXPECT_EQ(bucket.wait(kRate, kStart), 500ms);
}

TEST(Published, AReaderKeepsTheOldValueAliveUntilItLooksAgain) {
  Published<int> published;
  Published<int>::Reader reader(published);
  EXPECT_EQ(reader.get(), nullptr);
  published.set(std::make_shared<int>(1));
  const std::weak_ptr<const int> first = reader.get();
  published.set(std::make_shared<int>(2));
  EXPECT_FALSE(first.expired());
  EXPECT_EQ(*reader.get(), 2);
  EXPECT_TRUE(first.expired());
}

TEST(Histogram, CountsABoundInItsOwnBucket) {
  Histogram histogram;
  for (const Duration duration : {Duration(50us), Duration(51us), Duration(1h)}) histogram.record(duration);
  EXPECT_EQ(histogram.buckets[0].value(), 1);
  EXPECT_EQ(histogram.buckets[1].value(), 1);
  EXPECT_EQ(histogram.buckets.back().value(), 1);
}

// Filters and entries are shared between machines and releases.
TEST(Hash, MatchesThePublishedVectors) {
  EXPECT_EQ(hash64(""), 0x2d06800538d394c2U);
  EXPECT_EQ(sha256("abc").front(), 0xba);
  EXPECT_EQ(sha256("abc").back(), 0xad);
}

}  // namespace
}  // namespace bloomgate
