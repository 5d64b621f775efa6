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

// A request waits for the poll before its own, and its own takes a further round trip or two after a schema change.
void PollBoard::set_round_trip(Duration round_trip) {
  timeout_.store(least_timeout_ + 4 * round_trip, std::memory_order_relaxed);
}

void PollBoard::start(Instant now) {
  unfinished_.push_back(now);
  // In this order, whoever sees the new number and asks for the next poll gets one.
  requested_ = false;
  overdue_at_ = unfinished_.front() + timeout();
  ++started_;
}

void PollBoard::succeed(std::size_t left) {
  for (; unfinished_.size() > left; unfinished_.pop_front()) proven_start_ = unfinished_.front();
  proven_ = started_ - left;
  up_ = true;
  wake_ports();
}

void PollBoard::fail() {
  unfinished_.clear();
  up_ = false;
  wake_ports();
}

void PollBoard::wake_ports() {
  overdue_at_ = unfinished_.empty() ? Instant::max() : unfinished_.front() + timeout();
  extension_ = Instant::min();
  const std::uint64_t poll = started_ - unfinished_.size();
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
  fail();
  const std::lock_guard lock(ports_mutex_);
  ports_.clear();
}

}  // namespace bloomgate::keyset
