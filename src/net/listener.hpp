#pragma once

#include <functional>
#include <memory>

#include "net/address.hpp"
#include "net/descriptors.hpp"
#include "net/loop.hpp"
#include "net/stream.hpp"
#include "net/tls.hpp"

namespace bloomgate::net {

// A new connection, not yet tied to a loop.
struct Accepted {
  int descriptor = -1;
  Address peer;
};

// Accepts until it is destroyed. Out of the file descriptors that its `use` may have, it waits and tries again.
class Listener {
 public:
  // Binds now; throws SetupError if it cannot.
  Listener(Loop& loop, const Endpoint& endpoint, std::function<void(Accepted)> on_accept,
           DescriptorUse use = DescriptorUse::client);
  ~Listener();
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;

  std::uint16_t port() const;

 private:
  struct Impl;
  std::shared_ptr<Impl> impl_;
};

// Takes over the descriptor. With TLS, the handshake is part of the first read.
std::unique_ptr<Stream> adopt(Loop& loop, const Accepted& accepted, const Tls& tls);

}  // namespace bloomgate::net
