#pragma once

#include <atomic>

#include "keyset/fence/poll_board.hpp"
#include "keyset/follow/follower.hpp"
#include "keyset/task_thread.hpp"
#include "postgres/feed.hpp"

namespace bloomgate::keyset {

// The slow work on the feed's log, on a thread and a connection of its own: reading its past, and pruning it.
class LogKeeper {
 public:
  explicit LogKeeper(const RegistryOptions& options);
  ~LogKeeper() { stop(); }

  void stop();

  // Prunes and measures the log from now on, whenever the board says that the feed is up.
  void start(std::shared_ptr<const PollBoard> board);

  // Marks what the retained log has touched, so that older entries for all other keys can be served.
  void read_past(Attachment attachment);

  postgres::LogSize size() const { return {bytes_, rows_}; }

 private:
  bool mark_retained(const Attachment& attachment);
  void tend();

  const Duration retention_;
  postgres::Feed feed_;
  std::shared_ptr<const PollBoard> board_;
  Instant next_prune_;
  std::string last_failure_;
  std::atomic<std::uint64_t> bytes_{0};
  std::atomic<std::uint64_t> rows_{0};
  TaskThread thread_{"log-keeper"};
};

}  // namespace bloomgate::keyset
