#pragma once

#include <memory>

#include "base/clock.hpp"
#include "net/loop.hpp"

namespace bloomgate::keyset {

class Registry;

// Where one loop's requests wait for a poll of the change feed that starts after they arrived.
// Waiting allocates nothing, and takes at most one lock for each poll.
class Fence {
 public:
  class Waiter {
   public:
    // With `proven`, every commit made before wait() was called has been applied to what readers say.
    // Without, the feed is down or missed its deadline.
    virtual void on_fence(bool proven) = 0;

   protected:
    ~Waiter() = default;
  };

  Fence(Registry& registry, net::Loop& loop);
  // Those still waiting are not called.
  ~Fence();

  // Whether a poll that began within `max_staleness` of now has been applied. Asking keeps such polls coming,
  // so that under steady traffic nothing waits.
  bool is_recent(Instant now, Duration max_staleness);

  // Calls the waiter once, on this loop; at once if the feed is known to be down.
  void wait(Waiter& waiter, Instant now);

 private:
  struct Impl;
  std::shared_ptr<Impl> impl_;
};

}  // namespace bloomgate::keyset
