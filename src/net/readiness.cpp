#include "net/readiness.hpp"

#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <system_error>
#include <utility>

namespace bloomgate::net {

Readiness::Readiness(std::function<void()> ask_for_turn, std::function<void()> ask_for_trim)
    : epoll_(epoll_create1(EPOLL_CLOEXEC)),
      ask_for_turn_(std::move(ask_for_turn)),
      ask_for_trim_(std::move(ask_for_trim)) {
  if (epoll_ < 0) throw std::system_error(errno, std::generic_category(), "epoll_create1");
}

Readiness::~Readiness() {
  scheduled_.clear();
  output_scheduled_.clear();
  ::close(epoll_);
}

void Readiness::collect_events() {
  std::array<epoll_event, 256> events;
  const int count = epoll_wait(epoll_, events.data(), events.size(), 0);
  has_turn_coming_ = true;
  coalescing_.begin_turn(steady_now());
  for (int i = 0; i < count; ++i) {
    Watcher& watcher = *static_cast<Watcher*>(events[i].data.ptr);
    const std::uint32_t happened = events[i].events;
    watcher.has_hung_up_ |= (happened & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0;
    watcher.is_readable_ |= (happened & EPOLLIN) != 0 || watcher.has_hung_up_;
    watcher.is_writable_ |= (happened & (EPOLLOUT | EPOLLHUP | EPOLLERR)) != 0;
    watcher.schedule();
    coalescing_.note(watcher.last_window_);
  }
}

void Readiness::ask_for_turn() {
  if (!std::exchange(has_turn_coming_, true)) ask_for_turn_();
}

template <class Step>
void Readiness::for_each_running(Step step) {
  for (const auto& watcher : running_) {
    if (watcher->descriptor_ >= 0) step(*watcher);
  }
}

// What is scheduled meanwhile waits for another turn, so that one busy connection cannot starve the loop.
void Readiness::run_scheduled() {
  has_turn_coming_ = true;
  running_.swap(scheduled_);
  for_each_running([this](Watcher& watcher) {
    watcher.is_scheduled_ = false;
    watcher.begin_input(batch_);
  });
  batch_.run();
  for_each_running([](Watcher& watcher) { watcher.end_input(); });
  for_each_running([](Watcher& watcher) { watcher.on_ready(); });
  running_.clear();

  running_.swap(output_scheduled_);
  for_each_running([this](Watcher& watcher) { watcher.begin_output(batch_); });
  batch_.run();
  for_each_running([](Watcher& watcher) { watcher.end_output(); });
  for_each_running([](Watcher& watcher) {
    watcher.is_output_scheduled_ = false;
    watcher.on_output();
  });
  running_.clear();

  has_turn_coming_ = false;
  if (!scheduled_.empty() || !output_scheduled_.empty()) ask_for_turn();
}

void Readiness::trim() {
  std::erase_if(to_trim_, [](const std::weak_ptr<Watcher>& weak) {
    const auto watcher = weak.lock();
    if (watcher && watcher->trim()) watcher->wants_trims_ = false;
    return !watcher || !watcher->wants_trims_;
  });
  if (!to_trim_.empty()) ask_for_trim_();
}

void Readiness::Watcher::ask_for_trims() {
  if (std::exchange(wants_trims_, true)) return;
  if (readiness_.to_trim_.empty()) readiness_.ask_for_trim_();
  readiness_.to_trim_.push_back(weak_from_this());
}

void Readiness::Watcher::watch() {
  if (std::exchange(is_watched_, true)) return;
  epoll_event event{EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET, {.ptr = this}};
  if (epoll_ctl(readiness_.epoll_, EPOLL_CTL_ADD, descriptor_, &event) == 0) return;
  shutdown(descriptor_, SHUT_RDWR);
  is_readable_ = is_writable_ = has_hung_up_ = true;
  schedule();
}

void Readiness::Watcher::close() {
  if (descriptor_ < 0) return;
  if (is_watched_) epoll_ctl(readiness_.epoll_, EPOLL_CTL_DEL, descriptor_, nullptr);
  ::close(std::exchange(descriptor_, -1));
}

void Readiness::Watcher::schedule() {
  if (std::exchange(is_scheduled_, true)) return;
  readiness_.scheduled_.push_back(shared_from_this());
  readiness_.ask_for_turn();
}

void Readiness::Watcher::schedule_output() {
  if (std::exchange(is_output_scheduled_, true)) return;
  readiness_.output_scheduled_.push_back(shared_from_this());
  readiness_.ask_for_turn();
}

}  // namespace bloomgate::net
