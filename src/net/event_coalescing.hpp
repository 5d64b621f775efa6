#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

#include "base/clock.hpp"

namespace bloomgate::net {

// Tells when a loop should pause to let events gather. The more events share a turn's system calls, the less CPU each
// costs. But a pause slows clients that send their next request only after an answer, so it is for when many other
// connections are busy too.
class EventCoalescing {
 public:
  static constexpr Duration kPause = 100us;
  static constexpr Duration kWindow = 2ms;
  static constexpr std::size_t kConnections = 48;  // in one window
  static constexpr std::size_t kFullTurn = 32;

  // Each connection keeps the number of the last window in which it had an event.
  using Window = std::uint32_t;

  void begin_turn(Instant now) {
    events_ = 0;
    if (now < window_end_) return;
    was_busy_ = connections_ >= kConnections && now < window_end_ + kWindow;
    connections_ = 0;
    window_end_ = now + kWindow;
    ++window_;
  }

  void note(Window& last_window) {
    ++events_;
    if (std::exchange(last_window, window_) != window_) ++connections_;
  }

  bool calls_for_pause() const { return was_busy_ && events_ < kFullTurn; }

 private:
  Instant window_end_;
  Window window_ = 0;
  std::size_t connections_ = 0;
  std::size_t events_ = 0;
  bool was_busy_ = false;
};

}  // namespace bloomgate::net
