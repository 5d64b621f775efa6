#pragma once

#include "app/restart/protocol.hpp"
#include "app/restart/sockets.hpp"

namespace bloomgate::app {

// The new process's side of a takeover. It lasts until the old process has exited.
class Takeover {
 public:
  class Handler {
   public:
    // Start accepting. It comes after report_ready(), or sooner if the old process is stopped or dies.
    virtual void on_proceed(const ReplicaState& latest) = 0;
    virtual void on_refused(const std::string& reason) = 0;
    virtual void on_idle_connection(const net::SharedDescriptor& connection) = 0;
    virtual void on_old_process_gone() = 0;

   protected:
    ~Handler() = default;
  };

  // Gets the sockets of the gateway on that address. Throws SetupError if there is none, or it refuses.
  Takeover(net::Loop& loop, Handler& handler, const net::Endpoint& listen);

  ListeningSockets take_sockets() { return std::move(sockets_); }
  const ReplicaState& old_state() const { return state_; }
  bool is_over() const { return !socket_; }

  void report_ready();

 private:
  void receive_offer();
  void on_message();
  void proceed();
  std::string failure(std::string_view reason) const;

  Handler& handler_;
  std::optional<net::MessageSocket> socket_;
  pid_t old_process_ = 0;
  ListeningSockets sockets_;
  ReplicaState state_;
  bool is_serving_ = false;
};

}  // namespace bloomgate::app
