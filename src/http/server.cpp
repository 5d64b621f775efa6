#include "http/server.hpp"

#include <utility>

#include "http/connection.hpp"
#include "http/http2/connection.hpp"

namespace bloomgate::http {

Server::Server(net::Loop& loop, Handler& handler, const ServerLimits& limits,
               std::atomic<std::size_t>& open_connections)
    : loop_(loop),
      handler_(handler),
      limits_(limits),
      open_connections_(open_connections),
      http2_spares_(std::make_unique<Http2Spares>()) {}

Server::~Server() {
  open_connections_ -= connections_.size();
  for (ClientConnection* connection : connections_) delete connection;
}

void Server::serve(const net::Accepted& accepted, const net::Tls& tls) {
  auto stream = net::adopt(loop_, accepted, tls);
  // This many connections past the limit are told why they are refused. Any more are just closed.
  constexpr std::size_t kRefusedPolitely = 256;
  const std::size_t open = open_connections_;
  if (open >= limits_.max_connections + kRefusedPolitely) return;
  ++open_connections_;
  Peer peer{accepted.peer, accepted.peer.to_string(), tls != nullptr};
  auto* const connection = new Connection(*this, std::move(stream), std::move(peer));
  connections_.insert(connection);
  connection->start(accepted, open >= limits_.max_connections);
}

void Server::serve_http2(std::unique_ptr<net::Stream> stream, const Peer& peer, bool over_limit) {
  auto* const connection = new Http2Connection(*this, std::move(stream), peer, over_limit);
  connections_.insert(connection);
  ++open_connections_;
  connection->start();
}

void Server::drain(std::function<void()> done, std::optional<Replacement> replacement) {
  draining_ = true;
  replacement_ = std::move(replacement);
  if (connections_.empty()) return done();
  on_drained_ = std::move(done);
  for (ClientConnection* connection : std::vector(connections_.begin(), connections_.end()))
    connection->begin_draining();
}

void Server::forget(ClientConnection& connection) {
  connections_.erase(&connection);
  --open_connections_;
  // Its own calls are still on the stack.
  loop_.post([doomed = std::shared_ptr<ClientConnection>(&connection)] {});
  if (connections_.empty() && on_drained_) std::exchange(on_drained_, nullptr)();
}

}  // namespace bloomgate::http
