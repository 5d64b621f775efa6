#pragma once

#include <functional>
#include <memory>
#include <string>

#include "net/address.hpp"
#include "net/loop.hpp"
#include "net/stream.hpp"
#include "net/tls.hpp"

namespace bloomgate::net {

// Opens connections to one endpoint. Its name is resolved off the loop, again every few seconds, and each address is
// tried in turn. With TLS, the certificate must match the endpoint's host.
class Dialer {
 public:
  // Either a stream, or why there is none.
  using Callback = std::function<void(std::unique_ptr<Stream> stream, const std::string& failure)>;

  Dialer(Loop& loop, Endpoint endpoint, Tls tls);
  ~Dialer();
  Dialer(const Dialer&) = delete;
  Dialer& operator=(const Dialer&) = delete;

  // Calls back once, from the loop, unless the dialer is destroyed first.
  void dial(Duration timeout, Callback done);
  // Makes the next dial wait for the name to be resolved afresh.
  void forget_addresses();
  const Endpoint& endpoint() const;

  struct Impl;

 private:
  std::shared_ptr<Impl> impl_;
};

}  // namespace bloomgate::net
