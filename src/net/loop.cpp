#include "net/loop.hpp"

#include <fcntl.h>

#include <boost/asio/post.hpp>
#include <optional>

#include "net/asio.hpp"

namespace bloomgate::net {
namespace {

void await_signal(asio::signal_set& signals, std::function<void(int)> handler) {
  signals.async_wait([&signals, handler = std::move(handler)](const ErrorCode& error, int number) {
    if (error) return;
    await_signal(signals, handler);
    handler(number);
  });
}

}  // namespace

Loop::Impl::Impl()
    : readiness([this] { asio::post(context, [this] { readiness.run_scheduled(); }); }, [this] { trim_later(); }),
      events(context.get_executor(), fcntl(readiness.descriptor(), F_DUPFD_CLOEXEC, 0)) {
  await_events();
}

void Loop::Impl::trim_later() {
  trim_timer.expires_after(1s);
  trim_timer.async_wait([this](const ErrorCode& error) {
    if (!error) readiness.trim();
  });
}

// This wait is always pending, which also keeps run() from returning.
void Loop::Impl::await_events() {
  events.async_wait(asio::posix::descriptor_base::wait_read, [this](const ErrorCode& error) {
    if (error) return;
    readiness.collect_events();
    readiness.run_scheduled();
    if (!readiness.calls_for_pause()) return await_events();
    // After the tasks that the turn has posted.
    asio::post(context, [this] {
      if (readiness.calls_for_pause()) pause();
      await_events();
    });
  });
}

// An Asio timer would not do: each event would still wake the thread.
void Loop::Impl::pause() {
  std::unique_lock lock(pause_mutex);
  is_pausing = true;
  pause_ended.wait_for(lock, EventCoalescing::kPause, [this] { return !is_pausing; });
  is_pausing = false;
}

void Loop::Impl::end_pause() {
  if (!is_pausing.load(std::memory_order_relaxed)) return;
  {
    const std::lock_guard lock(pause_mutex);
    is_pausing = false;
  }
  pause_ended.notify_one();
}

Loop::Loop() : impl_(std::make_unique<Impl>()) {}

Loop::~Loop() = default;

bool Loop::use_io_uring() {
  return impl_->readiness.open_ring();
}

void Loop::run() {
  impl_->context.run();
}

void Loop::stop() {
  impl_->context.stop();
}

void Loop::post(std::function<void()> task) {
  asio::post(impl_->context, std::move(task));
  impl_->end_pause();
}

void Loop::on_signals(const std::vector<int>& signals, std::function<void(int)> handler) {
  asio::signal_set& set = impl_->signal_sets.emplace_back(impl_->context);
  for (const int number : signals) set.add(number);
  await_signal(set, std::move(handler));
}

// The kernel's timer is armed for `armed_for`, which is never after `deadline`. If it fires early, it is armed again.
struct Timer::Impl : std::enable_shared_from_this<Impl> {
  std::optional<SteadyTimer> timer;
  std::function<void()> on_expiry;
  Instant deadline = Instant::max();
  Instant armed_for = Instant::max();

  Impl(Loop& loop, std::function<void()> callback) : timer(executor_of(loop)), on_expiry(std::move(callback)) {}

  void arm() {
    armed_for = deadline;
    timer->expires_at(deadline);
    timer->async_wait([self = shared_from_this(), armed = armed_for](const ErrorCode& error) {
      if (!error && armed == self->armed_for) self->fire();
    });
  }

  void fire() {
    const Instant reached = std::exchange(armed_for, Instant::max());
    if (deadline == Instant::max()) return;
    if (deadline > reached) return arm();
    deadline = Instant::max();
    on_expiry();
  }
};

Timer::Timer(Loop& loop, std::function<void()> on_expiry) : impl_(std::make_shared<Impl>(loop, std::move(on_expiry))) {}

Timer::~Timer() {
  impl_->deadline = Instant::max();
  impl_->timer.reset();  // which ends a pending wait
}

void Timer::expire_at(Instant deadline) {
  impl_->deadline = deadline;
  if (deadline < impl_->armed_for) impl_->arm();
}

}  // namespace bloomgate::net
