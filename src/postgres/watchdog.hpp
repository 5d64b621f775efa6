#pragma once

#include "base/clock.hpp"

namespace bloomgate::postgres {

// Gives a blocking call a deadline, by shutting its socket down. One thread serves all alarms, and is not woken
// for calls that end in time. Safe from any thread.
class Alarm {
 public:
  Alarm();
  ~Alarm();
  Alarm(const Alarm&) = delete;
  Alarm& operator=(const Alarm&) = delete;

  // The socket must stay open until disarm().
  void arm(int socket, Instant deadline);
  // Moves the deadline, if it is armed.
  void move_to(Instant deadline);
  // Returns whether it went off.
  bool disarm();

 private:
  friend class Watchdog;

  int socket_ = -1;
  Instant deadline_ = Instant::max();
  bool went_off_ = false;
};

}  // namespace bloomgate::postgres
