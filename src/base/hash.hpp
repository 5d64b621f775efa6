#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace bloomgate {

// XXH3: the same on every machine. Where clients choose the text, use a secret seed.
std::uint64_t hash64(std::string_view text, std::uint64_t seed = 0);

// For names that must not collide even when a client tries.
using Digest = std::array<unsigned char, 32>;
Digest sha256(std::string_view text);

// Takes the same time wherever the two differ.
bool secrets_equal(std::string_view a, std::string_view b);

}  // namespace bloomgate
