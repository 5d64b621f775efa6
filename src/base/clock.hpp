#pragma once

#include <chrono>
#include <ctime>

namespace bloomgate {

// Logic that depends on time takes one of these as an argument, so tests can pass any value.
using Duration = std::chrono::nanoseconds;
using Instant = std::chrono::steady_clock::time_point;
using WallTime = std::chrono::system_clock::time_point;

using namespace std::chrono_literals;

inline Instant steady_now() {
  return std::chrono::steady_clock::now();
}

// Up to one tick of the kernel (10 ms at most) behind steady_now(), and several times cheaper. For long timeouts.
inline Instant coarse_now() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return Instant(std::chrono::seconds(now.tv_sec) + Duration(now.tv_nsec));
}

inline WallTime wall_now() {
  return std::chrono::system_clock::now();
}

inline double to_seconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

}  // namespace bloomgate
