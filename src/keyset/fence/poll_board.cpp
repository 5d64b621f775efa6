#include "keyset/fence/poll_board.hpp"

namespace bloomgate::keyset {

void PollBoard::join(Port& port) {
  const std::lock_guard lock(ports_mutex_);
  ports_.push_back(&port);
}

void PollBoard::leave(Port& port) {
  const std::lock_guard lock(ports_mutex_);
  std::erase(ports_, &port);
}

void PollBoard::request() {
  if (requested_.exchange(true) || !idle_) return;
  // Passing through the lock ensures that the poller has either seen the request or begun to sleep.
  { const std::lock_guard lock(sleep_mutex_); }
  woken_.notify_one();
}

bool PollBoard::await_request(Instant until) {
  std::unique_lock lock(sleep_mutex_);
  idle_ = true;
  woken_.wait_until(lock, until, [this] { return closed_ || requested_; });
  idle_ = false;
  return !closed_;
}

bool PollBoard::pause(Instant until) {
  std::unique_lock lock(sleep_mutex_);
  return !woken_.wait_until(lock, until, [this] { return closed_; });
}

void PollBoard::start(Instant now) {
  // In this order, whoever sees the new number and asks for the next poll gets one.
  requested_ = false;
  overdue_at_ = now + timeout_;
  ++started_;
}

void PollBoard::finish(bool succeeded) {
  const std::uint64_t poll = started_;
  if (succeeded) {
    proven_start_ = overdue_at_.load() - timeout_;
    proven_ = poll;
  }
  up_ = succeeded;
  overdue_at_ = Instant::max();

  const std::lock_guard lock(ports_mutex_);
  for (Port* port : ports_) {
    if (port->awaits <= port->told) continue;
    port->told = poll;
    port->wake();
  }
}

void PollBoard::close() {
  {
    const std::lock_guard lock(sleep_mutex_);
    closed_ = true;
  }
  woken_.notify_one();
}

void PollBoard::dismiss() {
  finish(false);
  const std::lock_guard lock(ports_mutex_);
  ports_.clear();
}

}  // namespace bloomgate::keyset
