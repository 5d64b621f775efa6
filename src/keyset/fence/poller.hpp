#pragma once

#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "base/published.hpp"
#include "keyset/fence/pacer.hpp"
#include "keyset/fence/poll_board.hpp"
#include "keyset/follow/follower.hpp"
#include "keyset/status.hpp"

namespace bloomgate::keyset {

// The thread that polls the feed: on request within a budget, and now and then without one.
class Poller {
 public:
  // `on_news` is called after a poll that brought the feed up or changed a view.
  Poller(const RegistryOptions& options, Follower::Hooks hooks, std::function<void()> on_news);
  ~Poller() { stop(); }

  void stop();

  void follow(const Watches& watches);

  // Runs `task` on the poller's thread, after a poll that starts after this call, and passes on what it throws.
  // Throws postgres::Outage if polls still fail when `timeout` has passed.
  void after_poll(const std::function<void(Follower&)>& task, Duration timeout = 0s);

  const std::shared_ptr<PollBoard>& board() const { return board_; }
  // All but the log's size.
  FeedStatus status() const;

 private:
  struct Task {
    const std::function<void(Follower&)>* run;
    Instant give_up_at;
    std::promise<void> done;
  };

  struct Failure {
    std::string why;
    bool is_setup_fault = false;
  };

  void run();
  void take_inbox();
  Duration attempt();
  void start_poll();
  void overlap_until_answered();
  bool poll_and_apply(bool is_overlapped);
  void note_answer(Duration took, bool overlapped);
  void report(Failure failure);
  void fail_polls();
  void finish_tasks(const std::string& failure, Instant now);

  const Duration poll_timeout_;
  const std::shared_ptr<PollBoard> board_;
  postgres::Feed feed_;
  Pacer pacer_;
  Follower follower_;
  const std::function<void()> on_news_;
  std::vector<Task> tasks_;
  Duration retry_delay_ = 0s;

  std::mutex inbox_mutex_;
  std::vector<Task> new_tasks_;
  std::optional<Watches> new_watches_;
  bool stopped_ = false;
  std::atomic<bool> has_mail_{false};

  std::atomic<bool> in_use_{false};
  Published<Failure> failure_;
  std::atomic<Duration> round_trip_{0s};
  std::atomic<bool> is_slow_{false};
  Counter polls_;
  Counter failed_polls_;
  Counter changes_;
  Histogram round_trips_;

  std::thread thread_;
};

}  // namespace bloomgate::keyset
