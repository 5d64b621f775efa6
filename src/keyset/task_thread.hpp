#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <string_view>
#include <thread>

#include "base/clock.hpp"

namespace bloomgate::keyset {

// For the top of a thread, where an exception would end the process.
void log_failure_of(std::string_view what, const std::function<void()>& work) noexcept;

// Runs tasks that may block, one at a time, in the order in which they fall due. One that throws is logged.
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
