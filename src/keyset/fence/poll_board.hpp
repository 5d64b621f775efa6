#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <vector>

#include "base/clock.hpp"

namespace bloomgate::keyset {

// Where fences ask for polls and learn of their results. Polls are numbered from 1. They may overlap, and end
// in order.
class PollBoard {
 public:
  // One fence's place on the board.
  struct Port {
    std::function<void()> wake;            // called on the poller's thread when an awaited poll has ended
    std::atomic<std::uint64_t> awaits{0};  // the latest poll that anyone there waits for
    std::uint64_t told = 0;                // the poller's own
  };

  explicit PollBoard(Duration timeout) : least_timeout_(timeout), timeout_(timeout) {}

  // For fences, from any thread.
  void join(Port& port);
  void leave(Port& port);
  // Has a poll start after this call. It takes a lock only to wake an idle poller.
  void request();
  void note_released(std::size_t waiters) { released_.fetch_add(waiters, std::memory_order_relaxed); }

  // How long a request may wait: the configured time, beyond what the database's distance accounts for.
  Duration timeout() const { return timeout_.load(std::memory_order_relaxed); }
  std::uint64_t next() const { return started_ + 1; }
  bool is_polling() const { return overdue_at_.load() != Instant::max(); }
  bool is_up() const { return up_; }
  bool is_overdue(Instant now) const { return now > overdue_at_.load() && now > extension(); }
  // No wait times out before this.
  Instant extension() const { return extension_; }
  // The last poll that succeeded, and when it began.
  std::uint64_t proven() const { return proven_; }
  Instant proven_start() const { return proven_start_; }

  // For the poller. Both return false once the board is closed.
  bool await_request(Instant until);
  bool pause(Instant until);
  bool is_requested() const { return requested_; }
  void set_round_trip(Duration round_trip);
  // For the polls that are unfinished now.
  void extend_until(Instant until) { extension_ = until; }
  void start(Instant now);
  // When each unfinished poll began, oldest first.
  const std::deque<Instant>& unfinished() const { return unfinished_; }
  // All but the newest `left` have succeeded.
  void succeed(std::size_t left);
  // All have failed.
  void fail();
  // How many have left a fence since the last call.
  std::size_t take_released() { return released_.exchange(0, std::memory_order_relaxed); }

  // Ends the poller's waits.
  void close();
  // Releases all waiters, after which no port is woken again.
  void dismiss();

 private:
  void wake_ports();

  const Duration least_timeout_;
  std::deque<Instant> unfinished_;  // the poller's own

  // Written only by the poller, a few times for each poll, and read for each request.
  alignas(64) std::atomic<std::uint64_t> started_{0};
  std::atomic<std::uint64_t> proven_{0};
  std::atomic<Instant> proven_start_{Instant::min()};
  std::atomic<Instant> overdue_at_{Instant::max()};
  std::atomic<Instant> extension_{Instant::min()};
  std::atomic<Duration> timeout_;
  std::atomic<bool> up_{false};

  alignas(64) std::atomic<bool> requested_{false};
  std::atomic<std::size_t> released_{0};
  std::atomic<bool> idle_{false};
  std::mutex sleep_mutex_;
  std::condition_variable woken_;
  bool closed_ = false;

  std::mutex ports_mutex_;
  std::vector<Port*> ports_;
};

}  // namespace bloomgate::keyset
