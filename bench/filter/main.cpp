// Times the filter beside libbloom on one core, with decimal integers as keys.
#include <bloom.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cmath>
#include <cstdlib>
#include <stdexcept>
#include <vector>

#include "base/clock.hpp"
#include "base/text.hpp"
#include "filter/filter.hpp"
#include "filter/sizing.hpp"

namespace {

using namespace bloomgate;
using Keys = std::span<const std::string_view>;

constexpr double kRate = 1e-4;
constexpr std::uint64_t kBatch = 4096;
constexpr std::uint64_t kMostProbes = 10'000'000;

struct Timing {
  double nanoseconds_per_key = 0;
  std::uint64_t passed = 0;
};

// Keys are written out a batch at a time, off the clock, so that any number of them fits in memory.
template <class Work>
Timing time_keys(std::uint64_t first, std::uint64_t count, Work work) {
  std::vector<std::array<char, 20>> texts(kBatch);
  std::vector<std::string_view> keys;
  Duration spent = 0s;
  std::uint64_t passed = 0;
  for (std::uint64_t done = 0; done < count; done += keys.size()) {
    keys.resize(std::min(kBatch, count - done));
    for (std::size_t i = 0; i < keys.size(); ++i) {
      keys[i] = {texts[i].data(), std::to_chars(texts[i].begin(), texts[i].end(), first + done + i).ptr};
    }
    const Instant began = steady_now();
    passed += work(Keys(keys));
    spent += steady_now() - began;
  }
  return {static_cast<double>(spent.count()) / static_cast<double>(count), passed};
}

template <class Add, class CountPassing>
void measure(std::string_view name, std::uint64_t keys, std::uint64_t bytes, Add add, CountPassing count_passing) {
  const std::uint64_t probes = std::min(keys, kMostProbes);
  const Timing insert = time_keys(0, keys, [&](Keys batch) {
    add(batch);
    return 0;
  });
  const Timing present = time_keys(keys - probes, probes, count_passing);
  const Timing absent = time_keys(keys, probes, count_passing);
  if (present.passed != probes) throw std::runtime_error(fmt::format("{} lost keys", name));
  fmt::print("| {} | {:.1f} | {:.1f} | {:.1f} | {:.1f} | {:.4f} % |\n", name, insert.nanoseconds_per_key,
             present.nanoseconds_per_key, absent.nanoseconds_per_key,
             8.0 * static_cast<double>(bytes) / static_cast<double>(keys),
             100.0 * static_cast<double>(absent.passed) / static_cast<double>(probes));
}

filter::Shape shape_for(std::uint64_t keys, filter::Kind kind = filter::Kind::plain) {
  return {kind, filter::blocks_for(keys, kRate), 1};
}

void measure_in_batches(std::string_view name, std::uint64_t keys, filter::Kind kind, filter::Code code) {
  filter::Filter filter(shape_for(keys, kind), code);
  std::array<bool, kBatch> results{};
  measure(
      name, keys, filter.bytes().size(), [&](Keys batch) { filter.add(batch); },
      [&](Keys batch) {
        filter.may_contain(batch, results);
        return std::count(results.begin(), results.begin() + batch.size(), true);
      });
}

template <class Add, class Test>
void measure_singly(std::string_view name, std::uint64_t keys, std::uint64_t bytes, Add add, Test test) {
  measure(
      name, keys, bytes, [&](Keys batch) { std::ranges::for_each(batch, add); },
      [&](Keys batch) { return std::ranges::count_if(batch, test); });
}

void measure_ours_singly(std::uint64_t keys) {
  filter::Filter filter(shape_for(keys));
  measure_singly(
      "bloomgate, one key a call", keys, filter.bytes().size(), [&](std::string_view key) { filter.add(key); },
      [&](std::string_view key) { return filter.may_contain(key); });
}

void measure_libbloom(std::uint64_t keys) {
  const double bits = static_cast<double>(keys) * -std::log(kRate) / (std::log(2) * std::log(2));
  bloom theirs{};
  if (bits > INT_MAX || bloom_init(&theirs, static_cast<int>(keys), kRate) != 0) {
    fmt::print("| libbloom | cannot hold this many keys | | | | |\n");
    return;
  }
  measure_singly(
      "libbloom", keys, theirs.bytes,
      [&](std::string_view key) { bloom_add(&theirs, key.data(), static_cast<int>(key.size())); },
      [&](std::string_view key) { return bloom_check(&theirs, key.data(), static_cast<int>(key.size())) == 1; });
  bloom_free(&theirs);
}

}  // namespace

int main(int argc, char** argv) try {
  const auto keys = argc == 2 ? parse_number<std::uint64_t>(argv[1]) : std::nullopt;
  if (!keys || *keys < 1000) throw std::runtime_error("usage: bench_filter KEYS (at least 1000)");
  fmt::print("| {} keys | Insert, ns | Present, ns | Absent, ns | Bits a key | False positives |\n", *keys);
  fmt::print("|---|---|---|---|---|---|\n");
  measure_in_batches("bloomgate, batches", *keys, filter::Kind::plain, filter::Code::fastest);
  measure_ours_singly(*keys);
  measure_in_batches("bloomgate, batches, portable code", *keys, filter::Kind::plain, filter::Code::portable);
  measure_in_batches("bloomgate, batches, counting", *keys, filter::Kind::counting, filter::Code::fastest);
  measure_libbloom(*keys);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return EXIT_FAILURE;
}
