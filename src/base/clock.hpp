#pragma once

#include <chrono>

namespace bloomgate {

// Logic that depends on time takes one of these as an argument, so tests can pass any value.
using Duration = std::chrono::nanoseconds;
using Instant = std::chrono::steady_clock::time_point;
using WallTime = std::chrono::system_clock::time_point;

using namespace std::chrono_literals;

inline Instant steady_now() {
  return std::chrono::steady_clock::now();
}

inline WallTime wall_now() {
  return std::chrono::system_clock::now();
}

inline double to_seconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

}  // namespace bloomgate
