#include "keyset/fence/poller.hpp"

#include <pthread.h>

#include <algorithm>
#include <utility>

#include "base/log.hpp"
#include "base/token_bucket.hpp"
#include "keyset/task_thread.hpp"

namespace bloomgate::keyset {
namespace {

constexpr double kBurst = 16;
// When more requests than this share each poll, polls slow to as little as half their rate. That is a flood, and CPU
// then matters more than half a millisecond.
constexpr double kCrowd = 32;
constexpr Duration kQuietInterval = 1s;
constexpr Duration kBusyInterval = 100ms;  // while rows change, so that they do not pile up into an overflow
constexpr Duration kFirstRetry = 20ms;
constexpr Duration kLongestRetry = 500ms;
// Waiters have a deadline of their own. This one must leave time to connect, or a distant server is never reached.
constexpr Duration kLeastPollTimeout = 2s;

}  // namespace

Poller::Poller(const RegistryOptions& options, Follower::Hooks hooks, std::function<void()> on_news)
    : polls_per_second_(options.polls_per_second),
      poll_timeout_(std::max(options.fence_timeout, kLeastPollTimeout)),
      board_(std::make_shared<PollBoard>(options.fence_timeout)),
      feed_(options.connection_string),
      follower_(std::move(hooks)),
      on_news_(std::move(on_news)),
      thread_([this] { run(); }) {}

void Poller::stop() {
  {
    const std::lock_guard lock(inbox_mutex_);
    if (std::exchange(stopped_, true)) return;
  }
  board_->close();
  feed_.interrupt();
  thread_.join();
  board_->dismiss();
  take_inbox();
  finish_tasks("the gateway is stopping", Instant::max());
}

void Poller::follow(const Watches& watches) {
  in_use_ = std::ranges::any_of(watches, [](const auto& watch) { return watch->key_set->spec.has_feed; });
  {
    const std::lock_guard lock(inbox_mutex_);
    new_watches_ = watches;
  }
  board_->request();
}

void Poller::after_poll(const std::function<void(Follower&)>& task, Duration patience) {
  std::future<void> done;
  {
    const std::lock_guard lock(inbox_mutex_);
    if (stopped_) throw postgres::Outage("the gateway is stopping");
    done = new_tasks_.emplace_back(Task{&task, steady_now() + patience, {}}).done.get_future();
  }
  board_->request();
  done.get();
}

FeedStatus Poller::status() const {
  FeedStatus status{.in_use = in_use_,
                    .polls = polls_.value(),
                    .failed_polls = failed_polls_.value(),
                    .changes = changes_.value(),
                    .round_trips = round_trips_};
  if (!status.in_use) return status;
  const Instant now = steady_now();
  if (board_->proven() != 0) status.last_poll_age = now - board_->proven_start();
  status.up = board_->is_up() && !board_->is_overdue(now);
  if (status.up) return status;
  if (const auto failure = failure_.get()) {
    status.why_not = failure->why;
    status.is_setup_fault = failure->is_setup_fault;
  } else {
    status.why_not = "waiting for PostgreSQL to answer";
  }
  return status;
}

void Poller::run() {
  pthread_setname_np(pthread_self(), "poller");
  Rate budget{polls_per_second_, kBurst};
  TokenBucket bucket;
  Instant next_unasked = steady_now() + kQuietInterval;
  while (board_->await_request(next_unasked)) {
    bucket.take(budget, steady_now());
    const double crowding = static_cast<double>(board_->take_released()) / kCrowd;
    const double slowdown = std::clamp(crowding, 1.0, 2.0);
    // A burst then covers the same stretch of time, so that changing the rate neither grants nor takes tokens.
    budget = {polls_per_second_ / slowdown, 1 + (kBurst - 1) / slowdown};
    Duration interval = kLongestRetry;
    log_failure_of("a poll", [&] { interval = attempt(); });
    if (board_->is_polling()) board_->finish(false);
    const Instant now = steady_now();
    next_unasked = now + interval;
    // The budget is waited for before the next request, which would otherwise wake this thread only to wait again.
    const Duration rest = std::max(retry_delay_, bucket.wait(budget, now));
    if (rest != 0s && !board_->pause(now + rest)) return;
  }
}

void Poller::take_inbox() {
  std::optional<Watches> watches;
  {
    const std::lock_guard lock(inbox_mutex_);
    watches.swap(new_watches_);
    std::ranges::move(new_tasks_, std::back_inserter(tasks_));
    new_tasks_.clear();
  }
  try {
    if (watches) follower_.follow(*watches);
  } catch (const std::exception&) {
    const std::lock_guard lock(inbox_mutex_);
    if (!new_watches_) new_watches_.swap(watches);
    throw;
  }
}

// Returns how long the next poll may wait.
Duration Poller::attempt() {
  board_->start(steady_now());
  try {
    take_inbox();
    if (follower_.sources().empty()) {
      board_->finish(false);
      finish_tasks("no key set uses the feed", Instant::max());
      failure_.set(nullptr);
      retry_delay_ = 0s;
      return kQuietInterval;
    }
    const bool rows_changed = poll_and_apply();
    const bool was_up = board_->is_up();
    board_->finish(true);
    if (follower_.take_news() || !was_up) on_news_();
    if (std::exchange(retry_delay_, 0s) != 0s) {
      log::info("the change feed is up");
      failure_.set(nullptr);
    }
    if (!tasks_.empty()) finish_tasks({}, Instant::max());
    return rows_changed ? kBusyInterval : kQuietInterval;
  } catch (const SetupError& error) {
    report({error.what(), true});
  } catch (const std::exception& error) {
    report({error.what(), false});
  }
  retry_delay_ = std::clamp(2 * retry_delay_, kFirstRetry, kLongestRetry);
  return retry_delay_;
}

bool Poller::poll_and_apply() {
  const Instant began = steady_now();
  postgres::Poll poll = feed_.poll(follower_.cursor(), follower_.sources(), poll_timeout_);
  if (poll.moved && poll.cursor.epoch == 0) {
    feed_.reseed(poll_timeout_);
    poll = feed_.poll(follower_.cursor(), follower_.sources(), poll_timeout_);
    if (!poll.moved || poll.cursor.epoch == 0) throw postgres::Outage("the feed has no epoch yet");
  }
  const Instant now = steady_now();
  follower_.apply(poll, now);

  polls_.add();
  round_trips_.record(now - began);
  bool rows_changed = false;
  for (const auto& [changes, overflowed] : poll.changes) {
    changes_.add(changes.size());
    rows_changed |= overflowed || !changes.empty();
  }
  return rows_changed;
}

void Poller::report(Failure failure) {
  const auto previous = failure_.get();
  const auto current = std::make_shared<Failure>(std::move(failure));
  failure_.set(current);
  failed_polls_.add();
  board_->finish(false);
  finish_tasks(current->why, steady_now());

  const std::lock_guard lock(inbox_mutex_);
  if (stopped_ || (previous && previous->why == current->why)) return;
  log::warning("the change feed is down, and will be retried: {}", current->why);
}

// Without a failure, runs the tasks. With one, fails those whose patience has ended.
void Poller::finish_tasks(const std::string& failure, Instant now) {
  const auto due =
      std::partition(tasks_.begin(), tasks_.end(), [&](const Task& task) { return task.give_up_at > now; });
  for (Task& task : std::span(due, tasks_.end())) {
    try {
      if (!failure.empty()) throw postgres::Outage(failure);
      (*task.run)(follower_);
      task.done.set_value();
    } catch (const std::exception&) {
      task.done.set_exception(std::current_exception());
    }
  }
  tasks_.erase(due, tasks_.end());
}

}  // namespace bloomgate::keyset
