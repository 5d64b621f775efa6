#pragma once

#include <functional>
#include <thread>

#include "net/loop.hpp"

namespace bloomgate::test {

// A loop that runs on a thread of its own for as long as this lives.
class LoopThread {
 public:
  LoopThread();
  ~LoopThread();

  net::Loop& loop() { return loop_; }

  // Runs the task on the loop and waits for it.
  void run(const std::function<void()>& task);

 private:
  net::Loop loop_;
  std::thread thread_;
};

}  // namespace bloomgate::test
