#pragma once

#include "base/token_bucket.hpp"
#include "http/http2/block_cache.hpp"
#include "http/http2/field_list.hpp"
#include "http/http2/request_builder.hpp"
#include "http/http2/stream.hpp"
#include "http/server.hpp"

namespace bloomgate::http {

// What one loop's HTTP/2 connections share, so that a request allocates little and an idle connection holds little.
struct Http2Spares {
  BlockCache blocks;
  net::Output::Spares chunks;
  std::vector<std::unique_ptr<Http2Stream>> streams;
  FieldList field_list;
};

// A client's HTTP/2 connection (RFC 9113), on nghttp2. It outlives its socket until each exchange has ended.
class Http2Connection final : public ClientConnection, net::Stream::Handler {
 public:
  static constexpr std::size_t kMaxStreams = 128;

  // The socket's input starts with the client's preface. With `over_limit`, requests are refused.
  Http2Connection(Server& server, std::unique_ptr<net::Stream> socket, Peer peer, bool over_limit);
  ~Http2Connection() override;
  Http2Connection(const Http2Connection&) = delete;
  Http2Connection& operator=(const Http2Connection&) = delete;

  void start();
  void begin_draining() override;

 private:
  friend class Http2Stream;
  struct Callbacks;
  struct DeleteSession {
    void operator()(nghttp2_session* session) const { nghttp2_session_del(session); }
  };

  void on_input() override;
  void on_input_end(bool clean) override;
  void on_partly_sent() override;
  void on_drained() override;
  void on_write_failed() override;
  void on_timeout();

  // From nghttp2, with its return values.
  int on_begin_request(std::int32_t id);
  int on_field(const nghttp2_frame& frame, std::string_view name, std::string_view value);
  void on_frame(const nghttp2_frame& frame);
  void on_stream_closed(std::int32_t id, std::uint32_t error_code);
  int on_send_data(Http2Stream& stream, std::string_view frame_head, std::size_t size);

  // Does whatever can be done now.
  void advance();
  void advance_soon();
  void tell_handlers();
  void send();
  void settle();
  void count_buffered(std::size_t bytes);
  Instant idle_deadline() const;
  void go_away();
  void end_session();
  void linger();
  void drop();

  Http2Stream* find(std::int32_t id) const;
  bool has_room_for_stream() const;
  bool has_few_streams() const;
  bool is_backed_up() const;
  const ServerLimits& limits() const { return server_.limits_; }
  Server::Handler& handler() const { return server_.handler_; }
  FieldList& field_list() const { return spares_.field_list; }

  Server& server_;
  Http2Spares& spares_;
  std::unique_ptr<net::Stream> socket_;                      // null once the client is gone
  std::unique_ptr<nghttp2_session, DeleteSession> session_;  // null once no more frames will pass
  Peer peer_;
  net::Timer timer_;
  std::shared_ptr<Login> login_;
  std::vector<std::unique_ptr<Http2Stream>> streams_;  // the oldest first
  RequestBuilder builder_;
  Http2Stream* building_ = nullptr;  // whose head is arriving

  Instant read_at_;
  Instant idle_since_;
  Instant last_data_sent_;
  Instant socket_progress_;
  Instant go_away_at_ = Instant::max();
  Instant close_at_;  // while it lingers
  TokenBucket resets_;
  std::size_t counted_bytes_ = 0;
  bool over_limit_;
  bool has_had_request_ = false;
  bool has_sent_data_ = false;  // in this write
  bool going_away_ = false;
  bool advancing_ = false;
  bool has_work_ = false;  // for advance(), which is running or has been posted
  bool forgotten_ = false;
};

}  // namespace bloomgate::http
