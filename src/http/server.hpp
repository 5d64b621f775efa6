#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <unordered_set>

#include "http/exchange.hpp"
#include "net/listener.hpp"

namespace bloomgate::http {

struct ServerLimits {
  std::size_t max_head_bytes = 64 * 1024;
  std::size_t max_connections = 50'000;  // across all servers that share a count
  Duration head_timeout = 10s;           // for the whole head, from its first byte
  Duration stall_timeout = 60s;          // for any progress in sending a body or taking an answer
  Duration idle_timeout = 620s;          // between requests; longer than load balancers keep theirs
};

struct Answered {
  const Request& request;
  const Peer& peer;
  int status;  // zero if the client left before an answer began
  Duration elapsed;
  void* context;  // both from Exchange::set_label(); null if it was not called
  int outcome;
};

// What a server needs of a connection, whatever its protocol.
class ClientConnection {
 public:
  virtual ~ClientConnection() = default;
  virtual void begin_draining() = 0;

 protected:
  // Closing with input unread resets the connection, which can destroy the answer on its way (RFC 9112 section 9.6).
  static constexpr Duration kLinger = 2s;
  static constexpr Duration kLongestLinger = 30s;  // while the client keeps sending
  // While draining, a request that is already on its way is answered rather than cut off.
  static constexpr Duration kDrainingIdleTimeout = 1s;
};

// For a server that drains because another process has replaced it. Closing an idle connection would fail a request
// that its client is just sending.
struct Replacement {
  // Takes a plain HTTP/1.1 connection that is between requests.
  std::function<void(net::SharedDescriptor)> take_connection;
  // TLS cannot move, so such a connection stays for this long, and its next answer closes it.
  Duration tls_idle_timeout{};
};

struct Http2Spares;

// The client connections of one loop.
class Server {
 public:
  class Handler {
   public:
    virtual void on_request(Exchange& exchange) = 0;
    // Also for requests that the server refused by itself.
    virtual void on_answered(const Answered& /*answered*/) {}

   protected:
    ~Handler() = default;
  };

  Server(net::Loop& loop, Handler& handler, const ServerLimits& limits, std::atomic<std::size_t>& open_connections);
  ~Server();
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  void serve(const net::Accepted& accepted, const net::Tls& tls);
  void set_limits(const ServerLimits& limits) { limits_ = limits; }

  // From now on each answer closes its connection, and idle ones close shortly. Calls `done` when none is left.
  void drain(std::function<void()> done, std::optional<Replacement> replacement = {});

 private:
  friend class Connection;
  friend class Http2Connection;
  void serve_http2(std::unique_ptr<net::Stream> stream, const Peer& peer, bool over_limit);
  void forget(ClientConnection& connection);

  net::Loop& loop_;
  Handler& handler_;
  ServerLimits limits_;
  std::atomic<std::size_t>& open_connections_;
  std::unordered_set<ClientConnection*> connections_;  // owned
  std::string scratch_;                                // where replies are put together
  std::string spare_;                                  // lent to a connection while it streams an answer
  std::unique_ptr<Http2Spares> http2_spares_;
  bool draining_ = false;
  std::optional<Replacement> replacement_;
  std::function<void()> on_drained_;
};

}  // namespace bloomgate::http
