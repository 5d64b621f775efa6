#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "cache/compressed_copies.hpp"

namespace bloomgate::cache {

// Makes compressed copies on threads of its own, which start when they are first needed. Safe from any thread.
class Compressor {
 public:
  // Of the work that waits or runs. A body of any size is taken when there is no other.
  static constexpr std::size_t kMaxJobs = 1024;
  static constexpr std::size_t kMaxBytes = std::size_t{16} << 20;

  // Called on the compressor's thread once the coding is settled. `is_first` is true for one caller of each job.
  using Done = std::function<void(bool is_first)>;

  explicit Compressor(std::size_t max_threads) : max_threads_(max_threads) {}

  // Callers who want the same copy share one job. It returns false, and never calls back, if the coding is settled
  // already or there is no room for the work.
  bool submit(const EntryPtr& entry, Coding coding, Done done);

 private:
  using JobName = std::pair<const CompressedCopies*, Coding>;

  struct Job {
    EntryPtr entry;
    body_memory::Charge charge;  // for the output
    std::vector<Done> waiters;
  };

  void work_until(const std::stop_token& stop);

  std::size_t max_threads_;
  std::mutex mutex_;
  std::condition_variable_any has_work_;
  std::map<JobName, Job> jobs_;
  std::deque<JobName> queue_;  // the jobs that no thread has taken
  std::size_t bytes_ = 0;
  std::vector<std::jthread> threads_;  // last, so that they stop first
};

}  // namespace bloomgate::cache
