#pragma once

#include <cstdint>

namespace bloomgate {

// From the operating system: for hash seeds and anything else that clients must not guess.
std::uint64_t secret_random();

// Uniform in [0, 1) and cheap: for jitter and sampling.
double random_fraction();

}  // namespace bloomgate
