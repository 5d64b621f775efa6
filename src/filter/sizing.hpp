#pragma once

#include <cstdint>

// The maths of a split-block Bloom filter: a key picks one block, and one cell in each of that block's lanes.
namespace bloomgate::filter {

constexpr unsigned kLanes = 16;
constexpr unsigned kCellsPerLane = 32;
constexpr unsigned kCellsPerBlock = kLanes * kCellsPerLane;  // as bits, one cache line

// The false-positive rate to expect. Blocks fill unevenly, so it is higher than a classic filter's.
double expected_rate(std::uint64_t keys, std::uint64_t blocks);

// The fewest blocks that hold `keys` within `rate`. Throws std::invalid_argument unless 1e-12 <= rate < 1.
std::uint64_t blocks_for(std::uint64_t keys, double rate);

}  // namespace bloomgate::filter
