#pragma once

#include <atomic>

#include "keyset/follow/follower.hpp"
#include "keyset/status.hpp"
#include "keyset/task_thread.hpp"
#include "postgres/feed.hpp"

namespace bloomgate::keyset {

// The slow work on the feed's log, on a thread and a connection of its own: reading its past, and pruning it.
class LogKeeper {
 public:
  explicit LogKeeper(const RegistryOptions& options);
  ~LogKeeper() { stop(); }

  void stop();

  // From now on, while the feed is in use, prunes and measures the log, even if polls fail. It also looks whether the
  // connection string has come to lead to another server.
  void start(std::function<FeedStatus()> feed_status);

  // Marks what the retained log has touched, so that older entries for all other keys can be served.
  void read_past(Attachment attachment);

  postgres::LogSize size() const { return {bytes_, rows_}; }

 private:
  bool mark_retained(const Attachment& attachment);
  void tend();

  const Duration retention_;
  postgres::Feed feed_;
  std::function<FeedStatus()> feed_status_;
  Instant next_search_;
  Instant next_prune_;
  std::string last_failure_;
  std::atomic<std::uint64_t> bytes_{0};
  std::atomic<std::uint64_t> rows_{0};
  TaskThread thread_{"log-keeper"};
};

}  // namespace bloomgate::keyset
