#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace bloomgate::cache {

// The content codings that the gateway makes, in its order of preference.
enum class Coding : std::uint8_t { brotli, zstd, gzip };
inline constexpr auto kCodings = std::to_array({Coding::brotli, Coding::zstd, Coding::gzip});

constexpr std::size_t index_of(Coding coding) {
  return static_cast<std::size_t>(coding);
}

constexpr std::string_view name_of(Coding coding) {
  constexpr auto kNames = std::to_array<std::string_view>({"br", "zstd", "gzip"});
  return kNames[index_of(coding)];
}

// Empty if that would save less than a tenth. Too slow for an event loop.
std::string compress(Coding coding, std::string_view body);

// Nothing if `encoding` is not one of these codings, or the body is damaged or longer than `max_bytes`.
std::optional<std::string> decompress(std::string_view encoding, std::string_view body, std::size_t max_bytes);

}  // namespace bloomgate::cache
