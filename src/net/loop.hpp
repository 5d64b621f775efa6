#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "base/clock.hpp"

namespace bloomgate::net {

// One thread's event loop. Whatever is made on a loop is used on that loop alone, and destroyed before it.
class Loop {
 public:
  Loop();
  ~Loop();

  // Has reads and writes made in batches, unless the kernel refuses. Call it on the thread that will run the loop.
  bool use_io_uring();

  // Runs on the calling thread until stop().
  void run();

  // Both are safe from any thread. Posted tasks run in order.
  void stop();
  void post(std::function<void()> task);

  // Calls `handler` on this loop whenever the process gets one of the signals.
  void on_signals(const std::vector<int>& signals, std::function<void(int)> handler);

  struct Impl;
  Impl& impl() { return *impl_; }

 private:
  std::unique_ptr<Impl> impl_;
};

// A deadline. Moving it later or cancelling it costs one store, so it can be set on every request.
// The callback never runs after cancel() or destruction, and may itself destroy the timer.
class Timer {
 public:
  Timer(Loop& loop, std::function<void()> on_expiry);
  ~Timer();
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;

  void expire_at(Instant deadline);
  void expire_after(Duration delay) { expire_at(steady_now() + delay); }
  void cancel() { expire_at(Instant::max()); }

 private:
  struct Impl;
  std::shared_ptr<Impl> impl_;
};

}  // namespace bloomgate::net
