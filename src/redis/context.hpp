#pragma once

#include <functional>
#include <memory>
#include <string>

#include "net/loop.hpp"
#include "redis/options.hpp"
#include "redis/reply.hpp"

namespace bloomgate::redis {

// Lets a callback find out that the object which holds this is gone.
class Lifeline {
 public:
  using Watch = std::weak_ptr<const void>;

  Lifeline() = default;
  Lifeline(const Lifeline&) = delete;
  Lifeline& operator=(const Lifeline&) = delete;

  Watch watch() const { return token_; }

  // Runs the task from the loop, unless this is destroyed first.
  template <class Task>
  void post(net::Loop& loop, Task task) const {
    loop.post([alive = watch(), task = std::move(task)]() mutable {
      if (!alive.expired()) task();
    });
  }

 private:
  std::shared_ptr<const void> token_ = std::make_shared<char>();
};

// What the parts of one client share.
struct Context {
  net::Loop& loop;
  Options options;
  net::Tls tls;
  std::function<void()> on_change;  // something that Router::problem() depends on has changed
  Lifeline lifeline;

  void announce_change() {
    lifeline.post(loop, [this] { on_change(); });
  }

  void fail(Callback done, std::string reason) {
    if (!done) return;
    lifeline.post(loop, [done = std::move(done), reply = Reply{.text = std::move(reason)}]() mutable { done(reply); });
  }
};

}  // namespace bloomgate::redis
