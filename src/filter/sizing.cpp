#include "filter/sizing.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

namespace bloomgate::filter {
namespace {

constexpr double kLowestRate = 1e-12;
constexpr double kFullBlock = 600;  // with this many keys, a block passes nearly everything
// Aiming a little low keeps a real filter, whose rate varies with its seed, within the target.
constexpr double kMargin = 0.9;

// The keys in a block follow a Poisson distribution.
double rate_at(double keys_per_block) {
  if (keys_per_block >= kFullBlock) return 1;
  const auto last = static_cast<int>(keys_per_block + 12 * std::sqrt(keys_per_block)) + 40;
  double chance = std::exp(-keys_per_block);
  double rate = 0;
  for (int keys = 1; keys <= last; ++keys) {
    chance *= keys_per_block / keys;
    const double lane_fill = 1 - std::pow(1 - 1.0 / kCellsPerLane, keys);
    rate += chance * std::pow(lane_fill, kLanes);
  }
  return rate;
}

}  // namespace

double expected_rate(std::uint64_t keys, std::uint64_t blocks) {
  return rate_at(static_cast<double>(keys) / static_cast<double>(blocks));
}

std::uint64_t blocks_for(std::uint64_t keys, double rate) {
  if (!(rate >= kLowestRate && rate < 1)) {
    throw std::invalid_argument("a false-positive rate must be at least 1e-12 and below 1");
  }
  double fits = 0;
  double overfull = kFullBlock;
  for (int step = 0; step < 40; ++step) {
    const double middle = (fits + overfull) / 2;
    (rate_at(middle) <= rate * kMargin ? fits : overfull) = middle;
  }
  return std::max<std::uint64_t>(1, static_cast<std::uint64_t>(std::ceil(static_cast<double>(keys) / fits)));
}

}  // namespace bloomgate::filter
