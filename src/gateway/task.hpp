#pragma once

#include <memory>

#include "keyset/fence/fence.hpp"

namespace bloomgate::gateway {

class Worker;
struct WorkerRoute;

// Work that outlasts the call that starts it. Its worker owns it until it finishes or the gateway stops.
class Task {
 public:
  explicit Task(Worker& owner) : owner_(owner) {}
  virtual ~Task() = default;
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;

  virtual void start() = 0;

 protected:
  // Destroys this, once the loop has turned.
  void finish();

 private:
  Worker& owner_;
};

class RouteTask : public Task {
 public:
  RouteTask(Worker& worker, WorkerRoute& route);

 protected:
  // Whatever staleness the route allows. Without a feed there is nothing to wait for.
  void pass_fence(keyset::Fence::Waiter& waiter);

  Worker& worker_;
  const std::shared_ptr<WorkerRoute> route_;
};

}  // namespace bloomgate::gateway
