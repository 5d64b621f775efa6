#include "keyset/task_thread.hpp"

#include <pthread.h>

#include <utility>

#include "base/log.hpp"

namespace bloomgate::keyset {

void log_failure_of(std::string_view what, const std::function<void()>& work) noexcept {
  try {
    try {
      work();
    } catch (const std::exception& error) {
      log::error("{} failed: {}", what, error.what());
    }
  } catch (...) {  // NOLINT(bugprone-empty-catch): there is no memory even for the log's line
  }
}

TaskThread::TaskThread(const char* name) : thread_([this] { run(); }) {
  pthread_setname_np(thread_.native_handle(), name);
}

void TaskThread::post(std::function<void()> task, Duration delay) {
  const std::lock_guard lock(mutex_);
  if (stopped_) return;
  tasks_.emplace(steady_now() + delay, std::move(task));
  changed_.notify_one();
}

void TaskThread::stop() {
  decltype(tasks_) dropped;
  {
    const std::lock_guard lock(mutex_);
    if (std::exchange(stopped_, true)) return;
    dropped.swap(tasks_);
  }
  changed_.notify_one();
  thread_.join();
}

void TaskThread::run() {
  std::unique_lock lock(mutex_);
  while (!stopped_) {
    if (tasks_.empty()) {
      changed_.wait(lock);
    } else if (const Instant due = tasks_.begin()->first; due > steady_now()) {
      changed_.wait_until(lock, due);
    } else {
      auto task = std::move(tasks_.extract(tasks_.begin()).mapped());
      lock.unlock();
      log_failure_of("a background task", std::exchange(task, nullptr));
      lock.lock();
    }
  }
}

}  // namespace bloomgate::keyset
