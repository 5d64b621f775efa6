#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "gateway/stats.hpp"

namespace bloomgate::admin {

// Whether what a route has observed says that it can be enforced.
struct Readiness {
  std::string_view verdict;  // "ready", "too_little", "would_refuse" or "disagrees"
  std::string text;          // for people: why, and how much was compared
  std::uint64_t requests = 0;
  std::uint64_t compared = 0;
  std::uint64_t after_writes = 0;
};

Readiness judge_readiness(const gateway::Traffic& observed);

}  // namespace bloomgate::admin
