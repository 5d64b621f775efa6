#pragma once

#include <functional>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>

#include "base/clock.hpp"
#include "http/message.hpp"
#include "net/address.hpp"
#include "net/stream.hpp"

namespace bloomgate::http {

struct Login;

// The other end of a client's connection.
struct Peer {
  net::Address address;
  std::string address_text;
  bool secure = false;
};

// Parts of a head, to be joined: what append_status_line() and append_field() write. It says nothing of length or of
// the connection: the exchange adds that, and puts the head in the form of the client's protocol.
using HeadParts = std::initializer_list<std::string_view>;

// One request, on HTTP/1 or HTTP/2, and the means to answer it. It stays valid, even if the client leaves, until one of
// reply(), end(), abort() or tunnel() is called. Exactly one must be, and nothing may be used after it.
class Exchange {
 public:
  // For a handler that streams. Events may end the exchange.
  class Observer {
   public:
    virtual void on_request_body(std::string_view part) = 0;
    virtual void on_request_end(std::string_view trailers) = 0;
    // is_congested() turned false.
    virtual void on_client_drained() {}
    // The client closed its sending side, or reset its stream, after a whole request. It may or may not still be
    // reading.
    virtual void on_client_half_closed() {}
    // The client is gone, or its body was malformed or too slow. The exchange has ended.
    virtual void on_exchange_lost() = 0;

   protected:
    ~Observer() = default;
  };

  virtual const Request& request() const = 0;
  virtual const Peer& peer() const = 0;
  virtual Instant arrival() const = 0;

  // Where the client's connection keeps its login (see login.hpp). Null if it cannot keep one.
  virtual std::shared_ptr<Login>* login() { return nullptr; }

  // Tells the server's on_answered() how this request was handled.
  virtual void set_label(void* context, int outcome) = 0;

  // Answers in full. A HEAD request gets the body's length alone. A large body that has an `owner` is not copied.
  virtual void reply(int status, HeadParts head, std::string_view body, net::Owner owner = {}) = 0;

  // Starts the observer's events, which never come from inside a call to the exchange. They stop when the exchange
  // ends.
  virtual void observe(Observer& observer) = 0;
  virtual void stop_observing() = 0;
  virtual void pause_request_body() = 0;
  virtual void resume_request_body() = 0;

  // A streamed answer: any number of 1xx heads, then begin(), write()s and end().
  virtual void send_interim(int status, HeadParts head) = 0;
  virtual void begin(int status, HeadParts head, std::optional<std::uint64_t> length) = 0;
  virtual void write(std::string_view part, net::Owner owner = {}) = 0;
  // What begin() and write() were given may be held back until this or end(), to be sent in one piece.
  virtual void flush() = 0;
  virtual bool is_congested() const = 0;
  // Completes the answer, while the request's body goes on being read until end().
  virtual void end_body(std::string_view trailers) = 0;
  virtual void end(std::string_view trailers = {}) = 0;

  // Breaks off in a way that the client cannot mistake for a whole answer.
  virtual void abort() = 0;

  // For a request that wants an upgrade. Sends a 101 head, then passes bytes both ways until both sides have closed.
  virtual void tunnel(HeadParts head, std::unique_ptr<net::Stream> origin) = 0;

 protected:
  ~Exchange() = default;
};

// Whether the request starts a login that binds its connection, or follows one. Only a Relay reaches the origin as that
// user, so such a request should be neither filled nor answered from the cache.
bool has_login(Exchange& exchange);

// Answers with a small JSON object that holds `message`, which must need no escaping. `fields` end in CRLF.
void reply_error(Exchange& exchange, int status, std::string_view message, std::string_view fields = {});

// Collects the request's body, then calls `done`, which must answer. Past `limit` it answers 413 itself.
// If the client leaves first, `done` is dropped.
void read_body(Exchange& exchange, std::size_t limit, std::function<void(std::string)> done);

}  // namespace bloomgate::http
