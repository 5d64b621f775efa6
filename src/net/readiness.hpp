#pragma once

#include <functional>
#include <memory>
#include <vector>

namespace bloomgate::net {

// Which of a loop's connections can be read or written: an epoll set, which Asio watches as one descriptor.
// Asio's own sockets try each read before they wait. On a connection that has just been answered that try always
// fails, and costs 7 % of a request.
class Readiness {
 public:
  class Watcher : public std::enable_shared_from_this<Watcher> {
   public:
    Watcher(Readiness& readiness, int descriptor) : readiness_(readiness), descriptor_(descriptor) {}
    virtual ~Watcher() { close(); }
    Watcher(const Watcher&) = delete;
    Watcher& operator=(const Watcher&) = delete;

    // If the kernel refuses, the connection is shut down, and reads as ended.
    void watch();
    // No call of on_ready() follows.
    void close();

   protected:
    virtual void on_ready() = 0;
    // Has on_ready() called soon, from the loop.
    void schedule();
    int descriptor() const { return descriptor_; }

    // Events set these. Whoever finds one untrue clears it.
    bool is_readable_ = false;
    bool is_writable_ = true;
    bool has_hung_up_ = false;

   private:
    friend class Readiness;
    Readiness& readiness_;
    int descriptor_;
    bool is_scheduled_ = false;
  };

  // `ask_for_turn` must have run_scheduled() called soon.
  explicit Readiness(std::function<void()> ask_for_turn);
  ~Readiness();
  Readiness(const Readiness&) = delete;
  Readiness& operator=(const Readiness&) = delete;

  // Readable while there are events to collect.
  int descriptor() const { return epoll_; }
  void collect_events();
  void run_scheduled();

 private:
  int epoll_;
  std::function<void()> ask_for_turn_;
  bool has_turn_coming_ = false;
  std::vector<std::shared_ptr<Watcher>> scheduled_;
  std::vector<std::shared_ptr<Watcher>> running_;
};

}  // namespace bloomgate::net
