#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "net/batch.hpp"
#include "net/event_coalescing.hpp"
#include "net/output.hpp"

namespace bloomgate::net {

// Which of a loop's connections can be read or written: an epoll set, which Asio watches as one descriptor.
// Asio's own sockets try each read before they wait. On a connection that has just been answered that try always
// fails, and costs 7 % of a request.
//
// A turn reads from all connections, then calls all handlers, then writes to all. With no system call between them,
// the handlers find the processor's caches and predictions warm.
class Readiness {
 public:
  class Watcher : public std::enable_shared_from_this<Watcher> {
   public:
    Watcher(Readiness& readiness, int descriptor) : readiness_(readiness), descriptor_(descriptor) {}
    virtual ~Watcher() { close(); }
    Watcher(const Watcher&) = delete;
    Watcher& operator=(const Watcher&) = delete;

    // None of the steps below follows.
    void close();

   protected:
    // The steps of a turn, in order. Only the two that start with "on" may call a handler.
    virtual void begin_input(Batch& batch) = 0;
    virtual void end_input() = 0;
    virtual void on_ready() = 0;
    virtual void begin_output(Batch& batch) = 0;
    virtual void end_output() = 0;
    virtual void on_output() = 0;

    // Called about once a second after ask_for_trims(), until it returns true.
    virtual bool trim() = 0;
    void ask_for_trims();

    // Call it before waiting for an event. A connection that is served without ever waiting then never joins the set.
    // If the kernel refuses, the connection is shut down, and reads as ended.
    void watch();
    // Have the first three steps, or the last three, called soon, from the loop.
    void schedule();
    void schedule_output();
    int descriptor() const { return descriptor_; }
    Output::Spares& spare_chunks() const { return readiness_.spare_chunks_; }

    // Events set these. Whoever finds one untrue clears it.
    bool is_readable_ = true;
    bool is_writable_ = true;
    bool has_hung_up_ = false;

   private:
    friend class Readiness;
    bool is_watched_ = false;
    bool is_scheduled_ = false;
    bool is_output_scheduled_ = false;
    bool wants_trims_ = false;
    Readiness& readiness_;
    int descriptor_;
    EventCoalescing::Window last_window_ = 0;
  };

  // `ask_for_turn` must have run_scheduled() called soon, and `ask_for_trim` must have trim() called in a second.
  Readiness(std::function<void()> ask_for_turn, std::function<void()> ask_for_trim);
  ~Readiness();
  Readiness(const Readiness&) = delete;
  Readiness& operator=(const Readiness&) = delete;

  bool open_ring() { return batch_.open_ring(); }

  // Readable while there are events to collect.
  int descriptor() const { return epoll_; }
  void collect_events();
  void run_scheduled();
  void trim();
  bool calls_for_pause() const { return coalescing_.calls_for_pause() && !has_turn_coming_; }

 private:
  using Watchers = std::vector<std::shared_ptr<Watcher>>;

  void ask_for_turn();
  template <class Step>
  void for_each_running(Step step);

  int epoll_;
  std::function<void()> ask_for_turn_;
  std::function<void()> ask_for_trim_;
  bool has_turn_coming_ = false;
  Batch batch_;
  EventCoalescing coalescing_;
  Output::Spares spare_chunks_;
  Watchers scheduled_;
  Watchers output_scheduled_;
  Watchers running_;
  std::vector<std::weak_ptr<Watcher>> to_trim_;
};

}  // namespace bloomgate::net
