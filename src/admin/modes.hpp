#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "gateway/settings.hpp"

namespace bloomgate::admin {

constexpr auto kModeNames = std::to_array<std::string_view>({"enforce", "observe", "off"});

constexpr std::string_view name_of(gateway::Mode mode) {
  return kModeNames.at(static_cast<std::size_t>(mode));
}

constexpr std::optional<gateway::Mode> parse_mode(std::string_view name) {
  for (std::size_t i = 0; i < kModeNames.size(); ++i) {
    if (kModeNames.at(i) == name) return static_cast<gateway::Mode>(i);
  }
  return std::nullopt;
}

}  // namespace bloomgate::admin
