#pragma once

#include <condition_variable>
#include <exception>
#include <mutex>
#include <string>
#include <thread>

#include "postgres/connection.hpp"

namespace bloomgate::postgres {

// Watches a load's transaction from a second connection. While the server works on it, for up to an hour a statement,
// the load's deadline moves on. When anyone waits for its lock, it is ended: all of the application's queries would
// queue behind that waiter. Destroy it before the transaction ends, since a pooler then gives the backend to someone
// else.
class LoadGuard {
 public:
  LoadGuard(Connection& load, Connection& watcher, Duration silence_timeout);
  ~LoadGuard();

  // Throws the reason, if this guard ended the load.
  void throw_if_ended();

 private:
  void watch();
  void look();

  Connection& load_;
  Connection& watcher_;
  Duration silence_timeout_;
  std::string backend_pid_;
  std::mutex mutex_;
  std::condition_variable wake_;
  bool stopping_ = false;
  std::exception_ptr reason_;
  std::thread thread_;
};

}  // namespace bloomgate::postgres
