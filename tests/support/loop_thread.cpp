#include "support/loop_thread.hpp"

#include <future>

namespace bloomgate::test {

LoopThread::LoopThread() : thread_([this] { loop_.run(); }) {}

LoopThread::~LoopThread() {
  loop_.stop();
  thread_.join();
}

void LoopThread::run(const std::function<void()>& task) {
  auto packaged = std::make_shared<std::packaged_task<void()>>(task);
  auto finished = packaged->get_future();
  loop_.post([packaged] { (*packaged)(); });
  finished.get();
}

}  // namespace bloomgate::test
