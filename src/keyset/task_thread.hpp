#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <thread>

#include "base/clock.hpp"

namespace bloomgate::keyset {

// Runs tasks that may block, one at a time, in the order in which they fall due.
class TaskThread {
 public:
  explicit TaskThread(const char* name);
  ~TaskThread() { stop(); }

  void post(std::function<void()> task, Duration delay = 0s);

  // Waits for the running task. No other runs.
  void stop();

 private:
  void run();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::multimap<Instant, std::function<void()>> tasks_;
  bool stopped_ = false;
  std::thread thread_;
};

}  // namespace bloomgate::keyset
