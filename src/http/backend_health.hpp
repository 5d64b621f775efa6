#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "http/origin_options.hpp"

namespace bloomgate::http {

// A backend is one of the addresses that serve an upstream.
struct BackendStatus {
  std::string upstream;  // its name; empty for the main one
  std::string url;
  std::string problem;  // why it is out of use; empty while it is in use
  std::uint64_t answers = 0;
  std::uint64_t failures = 0;
  std::uint64_t ejections = 0;
};

// Of every upstream, in the config's order. Safe from any thread.
std::vector<BackendStatus> backend_statuses(const OriginOptions& options);

// What all threads know of one backend, so that each need not find a fault for itself. It lasts through reloads.
class BackendHealth {
 public:
  static std::shared_ptr<BackendHealth> of(const Origin& origin, const OriginOptions& options);
  BackendHealth(const Origin& origin, const OriginOptions& options);

  bool is_ejected() const { return is_ejected_.load(std::memory_order_relaxed); }
  std::uint64_t answers() const { return answers_.load(std::memory_order_relaxed); }
  BackendStatus status() const;

  // Of clients' requests. An answer brings the backend back, unless a health path has the last word.
  void note_answer();
  void note_failure() { ++failures_; }
  void eject(const std::string& problem);

  // Whether the caller is the one to check it now.
  bool claim_check(Instant now);
  // `problem` is empty if it passed.
  void note_check(const std::string& problem);

 private:
  void set_problem(const std::string& problem);

  const std::string url_;
  const bool has_health_path_;
  const bool logs_;
  std::atomic<bool> is_ejected_{false};
  std::atomic<std::uint64_t> answers_{0};
  std::atomic<std::uint64_t> failures_{0};
  std::atomic<int> failed_checks_{0};  // in a row
  std::atomic<Instant> check_after_{};

  mutable std::mutex mutex_;
  std::string problem_;
  std::uint64_t ejections_ = 0;
};

}  // namespace bloomgate::http
