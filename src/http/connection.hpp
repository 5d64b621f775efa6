#pragma once

#include "http/parser.hpp"
#include "http/server.hpp"
#include "http/tunnel.hpp"

namespace bloomgate::http {

// A client's HTTP/1 connection, and its one exchange at a time.
class Connection final : public ClientConnection, public Exchange, net::Stream::Handler {
 public:
  Connection(Server& server, std::unique_ptr<net::Stream> stream, Peer peer);
  ~Connection() override;
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  // With `over_limit`, the first request is refused.
  void start(const net::Accepted& accepted, bool over_limit);
  void begin_draining() override;

  const Request& request() const override { return request_; }
  const Peer& peer() const override { return peer_; }
  Instant arrival() const override { return arrival_; }
  std::shared_ptr<Login>* login() override { return &login_; }
  void set_label(void* context, int outcome) override;
  void reply(int status, HeadParts head, std::string_view body, net::Owner owner) override;
  void observe(Observer& observer) override;
  void stop_observing() override { observer_ = nullptr; }
  void pause_request_body() override;
  void resume_request_body() override;
  void send_interim(int status, HeadParts head) override;
  void begin(int status, HeadParts head, std::optional<std::uint64_t> length) override;
  void write(std::string_view part, net::Owner owner) override;
  void flush() override;
  bool is_congested() const override;
  void end_body(std::string_view trailers) override;
  void end(std::string_view trailers) override;
  void abort() override;
  void tunnel(HeadParts head, std::unique_ptr<net::Stream> origin) override;

 private:
  enum class State { awaiting_request, exchanging, closing, tunnelling, closed };
  enum class Framing { none, sized, chunked, until_close };

  void on_input() override;
  void on_input_end(bool clean) override;
  void on_partly_sent() override;
  void on_drained() override;
  void on_write_failed() override;
  void on_timeout();

  // Does whatever can be done now. Each step returns whether the state changed.
  void advance();
  void advance_soon();
  bool await_request();
  bool feed_observer();
  bool linger();
  Duration idle_timeout() const;
  void read_head(bool has_begun);

  void refuse(int status, std::string_view message);
  void lose_exchange(int status, std::string_view message);
  void append_head(std::string& out, int status, HeadParts head, std::optional<std::uint64_t> length);
  std::string& held();
  void send_held(std::string_view body = {}, net::Owner owner = {});
  void finish_exchange();
  void watch_for_stall();
  void drop();
  void close();

  Server& server_;
  std::unique_ptr<net::Stream> stream_;  // null once the client is gone
  Peer peer_;
  net::Timer timer_;
  Parser<Request> parser_;
  Request request_;
  std::unique_ptr<Tunnel> tunnel_;
  std::shared_ptr<Login> login_;
  State state_ = State::awaiting_request;
  bool advancing_ = false;
  bool input_ended_ = false;
  bool over_limit_ = false;
  bool came_kept_alive_ = false;
  int descriptor_ = -1;        // the stream's
  bool reading_head_ = false;  // its deadline is running
  bool lingers_ = true;        // on closing, it waits for the client to close first
  Instant idle_since_;

  // Of the current exchange.
  Instant arrival_;
  Observer* observer_ = nullptr;
  void* label_context_ = nullptr;
  int label_outcome_ = 0;
  int status_ = 0;
  Framing framing_ = Framing::none;
  bool keep_alive_ = false;
  bool body_paused_ = false;
  bool half_close_told_ = false;
  std::string held_;  // written but not yet flushed
};

}  // namespace bloomgate::http
