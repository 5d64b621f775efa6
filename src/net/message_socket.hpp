#pragma once

#include <sys/socket.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "net/loop.hpp"
#include "net/shared_descriptor.hpp"

namespace bloomgate::net {

// A connection to another process on this machine, which carries messages and file descriptors. Names are in Linux's
// abstract namespace: like ports, they need no file, and anyone may use them, so check peer().
class MessageSocket {
 public:
  struct Message {
    std::string bytes;
    std::vector<SharedDescriptor> descriptors;  // at most four
  };

  // A socket for a Listener. Empty if the name is taken.
  static SharedDescriptor listen(const std::string& name);
  // Empty if nothing accepts there.
  static SharedDescriptor connect(const std::string& name, Duration timeout);

  // Sending and receiving block, for `timeout` at most.
  MessageSocket(Loop& loop, int descriptor, Duration timeout);
  ~MessageSocket();
  MessageSocket(const MessageSocket&) = delete;
  MessageSocket& operator=(const MessageSocket&) = delete;

  ucred peer() const;

  // False if the peer is gone, or does not read.
  bool send(const Message& message);
  // Nothing once the peer has closed. Throws SetupError if it is silent, or stops within a message.
  std::optional<Message> receive();
  // Calls back on the loop for as long as there is something to receive. The callback may destroy this.
  void on_readable(std::function<void()> callback);

 private:
  struct Impl;
  std::shared_ptr<Impl> impl_;
};

}  // namespace bloomgate::net
