#pragma once

#include "app/restart/protocol.hpp"
#include "app/restart/sockets.hpp"
#include "net/listener.hpp"

namespace bloomgate::app {

// The old process's side of a takeover. Of several new processes the latest wins, so that one which never gets ready
// does not stand in the way of its mended config.
class Handover {
 public:
  class Handler {
   public:
    virtual ReplicaState current_state() = 0;
    // The new process accepts, so this one should drain.
    virtual void on_replaced() = 0;

   protected:
    ~Handler() = default;
  };

  // With a `refusal`, that is the answer to every new process.
  Handover(net::Loop& loop, Handler& handler, ListeningSockets sockets, std::string refusal);

  // Lets go of the sockets. True if a new process has them; it is told to serve now, ready or not.
  bool close();

  // After close(). If the new process is gone, the connection ends.
  void pass_on(const net::SharedDescriptor& connection);

 private:
  void listen();
  void on_accept(int descriptor);
  void on_message();
  void let_proceed();

  net::Loop& loop_;
  Handler& handler_;
  ListeningSockets sockets_;
  const std::string refusal_;
  std::optional<net::Listener> listener_;  // none while a new process has leave to proceed
  std::unique_ptr<net::MessageSocket> successor_;
  bool is_closed_ = false;
};

}  // namespace bloomgate::app
