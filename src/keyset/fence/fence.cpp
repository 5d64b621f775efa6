#include "keyset/fence/fence.hpp"

#include <algorithm>
#include <optional>
#include <vector>

#include "keyset/fence/poll_board.hpp"
#include "keyset/registry.hpp"

namespace bloomgate::keyset {

struct Fence::Impl {
  struct Ticket {
    Waiter* waiter;
    std::uint64_t poll;
    Instant deadline;
  };

  // Calls those whose poll has ended, or whose deadline is no later than `expired`.
  void release(Instant expired) {
    const Instant extension = board->extension();
    if (expired < extension) expired = Instant::min();
    const bool down = !board->is_up();
    const std::uint64_t proven = board->proven();
    const auto first_kept = std::ranges::find_if(
        waiting, [&](const Ticket& ticket) { return !down && ticket.poll > proven && ticket.deadline > expired; });
    // Waiters may wait again, or destroy the fence, from their callbacks.
    released.assign(waiting.begin(), first_kept);
    waiting.erase(waiting.begin(), first_kept);
    board->note_released(released.size());
    if (timer) timer->expire_at(waiting.empty() ? Instant::max() : std::max(waiting.front().deadline, extension));
    for (const Ticket& ticket : released) {
      if (!timer) return;
      ticket.waiter->on_fence(ticket.poll <= proven);
    }
  }

  std::shared_ptr<PollBoard> board;
  net::Loop* loop = nullptr;
  PollBoard::Port port;
  std::optional<net::Timer> timer;  // gone with the fence
  std::vector<Ticket> waiting;      // oldest first
  std::vector<Ticket> released;
  std::uint64_t requested = 0;  // by is_recent()
};

Fence::Fence(Registry& registry, net::Loop& loop) : impl_(std::make_shared<Impl>()) {
  impl_->board = registry.poll_board();
  impl_->loop = &loop;
  const std::weak_ptr<Impl> weak = impl_;
  impl_->timer.emplace(loop, [weak] { weak.lock()->release(steady_now()); });
  impl_->port.wake = [weak, &loop] {
    loop.post([weak] {
      if (const auto impl = weak.lock()) impl->release(Instant::min());
    });
  };
  impl_->board->join(impl_->port);
}

Fence::~Fence() {
  impl_->board->leave(impl_->port);
  impl_->timer.reset();
}

bool Fence::is_recent(Instant now, Duration max_staleness) {
  if (max_staleness <= Duration::zero()) return false;
  PollBoard& board = *impl_->board;
  const Instant began = board.proven_start();
  if (began >= now - max_staleness / 2) return true;
  if (const std::uint64_t next = board.next(); next != impl_->requested && !board.is_polling()) {
    impl_->requested = next;
    board.request();
  }
  return began >= now - max_staleness;
}

void Fence::wait(Waiter& waiter, Instant now) {
  Impl& fence = *impl_;
  PollBoard& board = *fence.board;
  if (!board.is_up() || board.is_overdue(now)) {
    waiter.on_fence(false);
    return;
  }
  const std::uint64_t poll = board.next();
  const Instant deadline = now + board.timeout();
  if (fence.waiting.empty()) fence.timer->expire_at(deadline);
  fence.waiting.push_back({&waiter, poll, deadline});
  if (fence.port.awaits.load(std::memory_order_relaxed) == poll) return;
  fence.port.awaits = poll;
  // Not at once: the requests that were read together with this one can then share the poll.
  fence.loop->post([weak = std::weak_ptr(impl_), poll] {
    const auto impl = weak.lock();
    if (!impl) return;
    // The poll may even have ended before it was awaited, and then has woken nobody.
    impl->board->next() == poll ? impl->board->request() : impl->release(Instant::min());
  });
}

}  // namespace bloomgate::keyset
