#include "postgres/watchdog.hpp"

#include <sys/socket.h>

#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

namespace bloomgate::postgres {
namespace {

// Closing it then sends a reset. After a plain close, a backend that is blocked in sending would keep its locks.
void cut_off(int socket) {
  const linger reset{.l_onoff = 1, .l_linger = 0};
  setsockopt(socket, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
  shutdown(socket, SHUT_RDWR);
}

}  // namespace

class Watchdog {
 public:
  // Every alarm calls this first, so it outlives them all.
  static Watchdog& instance() {
    static Watchdog watchdog;
    return watchdog;
  }

  ~Watchdog() {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    wake_.notify_one();
    thread_.join();
  }

 private:
  friend class Alarm;

  // With the mutex held.
  void schedule(Alarm& alarm, Instant deadline) {
    alarm.deadline_ = deadline;
    if (deadline < next_look_) wake_.notify_one();
  }

  void run() {
    std::unique_lock lock(mutex_);
    while (!stopping_) {
      const Instant now = steady_now();
      // Looking now and then costs less than being woken for each call.
      next_look_ = now + 100ms;
      for (Alarm* alarm : alarms_) {
        if (alarm->deadline_ <= now) {
          cut_off(alarm->socket_);
          alarm->went_off_ = true;
          alarm->deadline_ = Instant::max();
        }
        next_look_ = std::min(next_look_, alarm->deadline_);
      }
      wake_.wait_until(lock, next_look_);
    }
  }

  std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<Alarm*> alarms_;
  Instant next_look_;
  bool stopping_ = false;
  std::thread thread_{[this] { run(); }};
};

Alarm::Alarm() {
  Watchdog& watchdog = Watchdog::instance();
  const std::lock_guard lock(watchdog.mutex_);
  watchdog.alarms_.push_back(this);
}

Alarm::~Alarm() {
  Watchdog& watchdog = Watchdog::instance();
  const std::lock_guard lock(watchdog.mutex_);
  std::erase(watchdog.alarms_, this);
}

void Alarm::arm(int socket, Instant deadline) {
  Watchdog& watchdog = Watchdog::instance();
  const std::lock_guard lock(watchdog.mutex_);
  socket_ = socket;
  watchdog.schedule(*this, deadline);
}

void Alarm::move_to(Instant deadline) {
  Watchdog& watchdog = Watchdog::instance();
  const std::lock_guard lock(watchdog.mutex_);
  if (socket_ >= 0) watchdog.schedule(*this, deadline);
}

bool Alarm::disarm() {
  const std::lock_guard lock(Watchdog::instance().mutex_);
  socket_ = -1;
  deadline_ = Instant::max();
  return std::exchange(went_off_, false);
}

}  // namespace bloomgate::postgres
