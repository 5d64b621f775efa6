#pragma once

#include <functional>
#include <memory>

#include "base/error.hpp"
#include "net/address.hpp"
#include "net/descriptors.hpp"
#include "net/loop.hpp"
#include "net/shared_descriptor.hpp"
#include "net/stream.hpp"
#include "net/tls.hpp"

namespace bloomgate::net {

// A new connection, not yet tied to a loop.
struct Accepted {
  int descriptor = -1;
  Address peer;
  bool is_kept_alive = false;  // it comes from another process, and is between requests
};

class AddressInUse : public SetupError {
 public:
  using SetupError::SetupError;
};

// The endpoint with its host resolved, as listening_address() would give it. Throws SetupError.
Endpoint address_to_bind(const Endpoint& endpoint);
// Throws AddressInUse or another SetupError.
SharedDescriptor listen_on(const Endpoint& endpoint);
// Nothing unless it is a listening TCP socket.
std::optional<Endpoint> listening_address(int descriptor);
std::uint16_t port_of(const SharedDescriptor& listening);

// Another descriptor for the same socket, or -1.
int duplicate(int descriptor);
// For a connection that another process has passed on. Nothing if the client has left.
std::optional<Accepted> accept_passed(const SharedDescriptor& connection);

// Accepts until it is destroyed. Out of the file descriptors that its `use` may have, it waits and tries again.
class Listener {
 public:
  // Other processes may hold the socket too. What this one leaves in its queue is then theirs.
  Listener(Loop& loop, const SharedDescriptor& socket, std::function<void(Accepted)> on_accept,
           DescriptorUse use = DescriptorUse::client);
  ~Listener();
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;

 private:
  struct Impl;
  std::shared_ptr<Impl> impl_;
};

// Takes over the descriptor. With TLS, the handshake is part of the first read.
std::unique_ptr<Stream> adopt(Loop& loop, const Accepted& accepted, const Tls& tls);

}  // namespace bloomgate::net
