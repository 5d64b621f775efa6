#include "keyset/fence/poller.hpp"

#include <pthread.h>

#include <algorithm>
#include <utility>

#include "base/log.hpp"
#include "keyset/task_thread.hpp"

namespace bloomgate::keyset {
namespace {

constexpr Duration kQuietInterval = 1s;
constexpr Duration kBusyInterval = 100ms;  // while rows change, so that they do not pile up into an overflow
constexpr Duration kFirstRetry = 20ms;
constexpr Duration kLongestRetry = 500ms;
// Waiters have a deadline of their own. This one must leave time to connect, or a distant server is never reached.
constexpr Duration kLeastPollTimeout = 2s;
// Reading a bulk change is soon over, and meanwhile a flood must not spill over to PostgreSQL and the origin.
constexpr Duration kBulkTimeout = 1s;
constexpr Duration kSlowRoundTrip = 100ms;

std::string why_slow(Duration round_trip) {
  const auto milliseconds = std::chrono::duration_cast<std::chrono::milliseconds>(round_trip).count();
  return fmt::format(
      "PostgreSQL is far away or overloaded: a poll takes {} ms, and each request waits for one. Run the gateway "
      "nearer to it, or set max_staleness_ms to {} or more",
      milliseconds, 4 * milliseconds);
}

}  // namespace

Poller::Poller(const RegistryOptions& options, Follower::Hooks hooks, std::function<void()> on_news)
    : poll_timeout_(std::max(options.fence_timeout, kLeastPollTimeout)),
      board_(std::make_shared<PollBoard>(options.fence_timeout)),
      feed_(options.connection_string, [this] { board_->extend_until(steady_now() + kBulkTimeout); }),
      pacer_(options.polls_per_second),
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
    has_mail_ = true;
  }
  board_->request();
}

void Poller::after_poll(const std::function<void(Follower&)>& task, Duration timeout) {
  std::future<void> done;
  {
    const std::lock_guard lock(inbox_mutex_);
    if (stopped_) throw postgres::Outage("the gateway is stopping");
    done = new_tasks_.emplace_back(Task{&task, steady_now() + timeout, {}}).done.get_future();
    has_mail_ = true;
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
  status.round_trip = round_trip_;
  if (is_slow_) status.why_slow = why_slow(status.round_trip);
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
  Instant next_unasked = steady_now() + kQuietInterval;
  while (board_->await_request(has_mail_ || board_->is_polling() ? Instant() : next_unasked)) {
    Duration interval = 0s;
    log_failure_of("a poll", [&] { interval = attempt(); });
    if (interval == 0s) fail_polls();
    if (board_->is_polling()) continue;
    const Instant now = steady_now();
    next_unasked = now + interval;
    // The budget is waited for before the next request, which would otherwise wake this thread only to wait again.
    const Duration rest = std::max(retry_delay_, pacer_.rest(now));
    if (rest != 0s && !board_->pause(now + rest)) return;
  }
}

void Poller::take_inbox() {
  std::optional<Watches> watches;
  {
    const std::lock_guard lock(inbox_mutex_);
    has_mail_ = false;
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
  try {
    const bool is_overlapped = board_->is_polling();
    if (!is_overlapped) start_poll();
    if (follower_.sources().empty()) {
      fail_polls();
      finish_tasks("no key set uses the feed", Instant::max());
      failure_.set(nullptr);
      retry_delay_ = 0s;
      return kQuietInterval;
    }
    overlap_until_answered();
    const bool rows_changed = poll_and_apply(is_overlapped);
    const bool was_up = board_->is_up();
    board_->succeed(feed_.polls_ahead());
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

// The board comes first, so that nobody who arrives after the poll was sent counts on it.
void Poller::start_poll() {
  const Instant now = steady_now();
  pacer_.note_start(now, board_->take_released());
  board_->start(now);
  const bool is_alone = board_->unfinished().size() == 1;
  if (is_alone) take_inbox();
  feed_.let_cursor_lag(tasks_.empty());  // a builder needs a cursor that is past its own snapshot
  if (!is_alone || pacer_.depth() > 1) feed_.send_ahead(poll_timeout_);
}

// While the oldest poll is on its way, starts others for the requests that have arrived since.
void Poller::overlap_until_answered() {
  // Requests do not wake this thread here, so it looks for them.
  const Duration look_interval = pacer_.round_trip() / 16;
  const Instant late = board_->unfinished().front() + 2 * pacer_.round_trip();
  while (feed_.polls_ahead() > 0 && feed_.polls_ahead() < pacer_.depth() && !has_mail_) {
    const Instant now = steady_now();
    const Duration wait = pacer_.next_overlap(now) - now;
    if (wait <= 0s && board_->is_requested()) {
      start_poll();
    } else if (now > late || feed_.await_answer(wait > 0s ? std::min(wait, late - now) : look_interval)) {
      return;
    }
  }
}

bool Poller::poll_and_apply(bool is_overlapped) {
  postgres::Poll poll = feed_.poll(follower_.cursor(), follower_.sources(), poll_timeout_);
  if (poll.moved && poll.cursor.epoch == 0) {
    feed_.reseed(poll_timeout_);
    poll = feed_.poll(follower_.cursor(), follower_.sources(), poll_timeout_);
    if (!poll.moved || poll.cursor.epoch == 0) throw postgres::Outage("the feed has no epoch yet");
  }
  const Instant now = steady_now();
  follower_.apply(poll, now);

  polls_.add();
  note_answer(now - board_->unfinished().front(), is_overlapped);
  bool rows_changed = false;
  for (const auto& [changes, overflowed] : poll.changes) {
    changes_.add(changes.size());
    rows_changed |= overflowed || !changes.empty();
  }
  return rows_changed;
}

void Poller::note_answer(Duration took, bool overlapped) {
  round_trips_.record(took);
  pacer_.note_answer(took, overlapped);
  const Duration round_trip = pacer_.round_trip();
  board_->set_round_trip(round_trip);
  round_trip_.store(round_trip, std::memory_order_relaxed);
  const bool is_slow = round_trip > (is_slow_ ? kSlowRoundTrip / 2 : kSlowRoundTrip);
  if (is_slow == is_slow_) return;
  is_slow_ = is_slow;
  is_slow ? log::warning("{}", why_slow(round_trip)) : log::info("PostgreSQL answers polls quickly again");
}

void Poller::report(Failure failure) {
  const auto previous = failure_.get();
  const auto current = std::make_shared<Failure>(std::move(failure));
  failure_.set(current);
  failed_polls_.add();
  fail_polls();
  finish_tasks(current->why, steady_now());

  const std::lock_guard lock(inbox_mutex_);
  if (stopped_ || (previous && previous->why == current->why)) return;
  log::warning("the change feed is down, and will be retried: {}", current->why);
}

// An answer that is still owed must not be taken for that of a later poll.
void Poller::fail_polls() {
  feed_.cancel_polls_ahead();
  board_->fail();
}

// Without a failure, runs the tasks. With one, fails those whose time is up.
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
