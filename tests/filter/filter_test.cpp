#include "filter/filter.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <map>
#include <random>
#include <thread>

#include "filter/sizing.hpp"

namespace bloomgate::filter {
namespace {

std::string integer(std::uint64_t n) {
  return std::to_string(n);
}

// Time-ordered, so neighbours differ in few characters.
std::string uuid(std::uint64_t n) {
  return fmt::format("0190a1b2-{:04x}-7000-8000-{:012x}", n >> 12, n & 0xfff);
}

std::string slug(std::uint64_t n) {
  static constexpr std::array kWords{"red", "wool", "garden", "chair", "lamp", "deluxe", "mini"};
  return fmt::format("{}-{}-{}", kWords[n % 7], kWords[n / 7 % 7], n / 49);
}

using KeyMaker = std::string (*)(std::uint64_t);

Shape shape_for(std::uint64_t keys, double rate, Kind kind = Kind::plain, std::uint64_t seed = 1) {
  return {kind, blocks_for(keys, rate), seed};
}

void add_range(Filter& filter, KeyMaker make, std::uint64_t from, std::uint64_t to) {
  for (std::uint64_t n = from; n < to; ++n) filter.add(make(n));
}

std::uint64_t count_passing(const Filter& filter, KeyMaker make, std::uint64_t from, std::uint64_t to) {
  std::uint64_t passing = 0;
  for (std::uint64_t n = from; n < to; ++n) passing += filter.may_contain(make(n)) ? 1 : 0;
  return passing;
}

TEST(Sizing, TakesAtMost23AndAHalfBitsAKeyAtTheDefaultRate) {
  for (const std::uint64_t keys : {10'000ULL, 10'000'000ULL, 5'000'000'000ULL}) {
    const std::uint64_t blocks = blocks_for(keys, 1e-4);
    EXPECT_LE(static_cast<double>(blocks * kCellsPerBlock) / static_cast<double>(keys), 23.5);
    EXPECT_LE(expected_rate(keys, blocks), 1e-4);
  }
}

TEST(Sizing, MeetsEveryRateWithoutWaste) {
  for (const double rate : {0.5, 1e-2, 1e-3, 1e-6, 1e-9, 1e-12}) {
    const std::uint64_t blocks = blocks_for(1'000'000, rate);
    EXPECT_LE(expected_rate(1'000'000, blocks), rate);
    EXPECT_GT(expected_rate(1'000'000, blocks * 9 / 10), rate);
  }
  EXPECT_EQ(blocks_for(0, 1e-4), 1);
}

TEST(Sizing, RefusesImpossibleRates) {
  for (const double rate : {0.0, -1.0, 1.0, 1e-13, std::nan("")}) {
    EXPECT_THROW(blocks_for(1, rate), std::invalid_argument);
  }
}

TEST(Filter, HasNoFalseNegativeAndMeetsItsRate) {
  constexpr std::uint64_t kKeys = 200'000;
  for (const KeyMaker make : {integer, uuid, slug}) {
    for (const double rate : {1e-2, 1e-4}) {
      const auto probes = static_cast<std::uint64_t>(300 / rate) + 200'000;
      Filter filter(shape_for(kKeys, rate));
      add_range(filter, make, 0, kKeys);
      EXPECT_EQ(count_passing(filter, make, 0, kKeys), kKeys);

      const double measured =
          static_cast<double>(count_passing(filter, make, kKeys, kKeys + probes)) / static_cast<double>(probes);
      EXPECT_LE(measured, rate) << make(0);
      EXPECT_NEAR(filter.usage().false_positive_rate, measured, measured / 4) << make(0);
    }
  }
}

TEST(Filter, ReportsFillThatRepeatedKeysDoNotRaise) {
  Filter filter(shape_for(50'000, 1e-4));
  EXPECT_EQ(filter.usage().fill, 0);
  add_range(filter, integer, 0, 50'000);
  const double fill = filter.usage().fill;
  EXPECT_NEAR(fill, 0.5, 0.03);
  add_range(filter, integer, 0, 50'000);
  EXPECT_EQ(filter.usage().fill, fill);
}

TEST(Filter, AnotherSeedHasOtherFalsePositives) {
  Filter first(shape_for(10'000, 1e-2, Kind::plain, 1));
  Filter second(shape_for(10'000, 1e-2, Kind::plain, 2));
  add_range(first, integer, 0, 10'000);
  add_range(second, integer, 0, 10'000);
  int in_first = 0;
  int in_both = 0;
  for (std::uint64_t n = 10'000; n < 110'000; ++n) {
    if (!first.may_contain(integer(n))) continue;
    ++in_first;
    in_both += second.may_contain(integer(n)) ? 1 : 0;
  }
  EXPECT_GT(in_first, 500);
  EXPECT_LT(in_both, in_first / 20);
}

TEST(Filter, VectorPortableAndBatchCodeAgree) {
  std::vector<std::string> texts(3000);
  for (std::size_t n = 0; n < texts.size(); ++n) texts[n] = slug(n);
  const std::vector<std::string_view> keys(texts.begin(), texts.end());
  for (const std::size_t added : {0, 1, 31, 33, 1500}) {
    Filter fastest(shape_for(500, 1e-2), Code::fastest);
    Filter portable(shape_for(500, 1e-2), Code::portable);
    fastest.add(std::span(keys).first(added));
    add_range(portable, slug, 0, added);
    EXPECT_TRUE(std::ranges::equal(fastest.bytes(), portable.bytes()));

    std::array<bool, 3000> results{};
    fastest.may_contain(keys, results);
    for (std::size_t n = 0; n < keys.size(); ++n) ASSERT_EQ(results[n], portable.may_contain(keys[n]));
  }
}

// If this fails, filters that other replicas shared can no longer be read: raise the shared format's version.
TEST(Filter, KeepsItsStoredFormat) {
  for (const auto& [kind, digest] :
       {std::pair{Kind::plain, 11829370119580112965ULL}, std::pair{Kind::counting, 13028977196996736963ULL}}) {
    Filter filter({kind, 7, 42});
    add_range(filter, integer, 0, 100);
    EXPECT_EQ(hash64({filter.bytes().data(), filter.bytes().size()}), digest);
  }
}

TEST(Filter, UsesBlocksBeyondFourBillionBits) {
  constexpr std::uint64_t kBytesIn32Bits = (1ULL << 32) / 8;
  Filter filter({Kind::plain, 2 * kBytesIn32Bits / 64, 1});
  add_range(filter, integer, 0, 16);
  EXPECT_EQ(count_passing(filter, integer, 0, 1000), 16);
  const std::span upper_half = filter.bytes().subspan(kBytesIn32Bits);
  bool used = false;
  for (std::size_t at = 0; at < upper_half.size() && !used; at += 64) {
    used = *reinterpret_cast<const std::uint32_t*>(&upper_half[at]) != 0;
  }
  EXPECT_TRUE(used);
}

TEST(Filter, ReadersMissNothingWhileItIsWritten) {
  for (const Kind kind : {Kind::plain, Kind::counting}) {
    constexpr std::uint64_t kKeys = 50'000;
    Filter filter(shape_for(kKeys, 1e-2, kind));
    std::atomic<std::uint64_t> added = 0;
    const std::jthread writer([&] {
      for (std::uint64_t n = 0; n < kKeys; ++n) {
        filter.add(slug(n));
        filter.add(integer(n));
        filter.remove(slug(n));
        added.store(n + 1, std::memory_order_release);
      }
    });
    std::mt19937_64 random(1);
    for (std::uint64_t seen = 0; seen < kKeys; seen = added.load(std::memory_order_acquire)) {
      if (seen == 0) continue;
      ASSERT_TRUE(filter.may_contain(integer(seen - 1)) && filter.may_contain(integer(random() % seen)));
    }
  }
}

TEST(CountingFilter, AnswersAsThePlainOneInFourTimesTheMemory) {
  Filter plain(shape_for(5000, 1e-2));
  Filter counting(shape_for(5000, 1e-2, Kind::counting));
  add_range(plain, uuid, 0, 5000);
  add_range(counting, uuid, 0, 8000);
  for (std::uint64_t n = 5000; n < 8000; ++n) counting.remove(uuid(n));
  EXPECT_EQ(counting.bytes().size(), 4 * plain.bytes().size());
  EXPECT_EQ(counting.usage().fill, plain.usage().fill);
  for (std::uint64_t n = 0; n < 30'000; ++n) ASSERT_EQ(counting.may_contain(uuid(n)), plain.may_contain(uuid(n)));
}

TEST(CountingFilter, LosesNoKeyWhenCountersSaturate) {
  Filter filter({Kind::counting, 2, 1});
  std::map<std::string, int> copies;
  std::mt19937 random(7);
  for (int step = 0; step < 5000; ++step) {
    const std::string key = integer(random() % 40);
    const int adds_in_ten = step < 2500 ? 7 : 2;
    if (static_cast<int>(random() % 10) < adds_in_ten) {
      filter.add(key);
      ++copies[key];
    } else if (copies[key] > 0) {
      filter.remove(key);
      --copies[key];
    }
    for (const auto& [held, count] : copies) ASSERT_TRUE(count == 0 || filter.may_contain(held));
  }
}

}  // namespace
}  // namespace bloomgate::filter
