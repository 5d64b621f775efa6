#include "http/connection.hpp"

#include <utility>

#include "http/framing.hpp"

namespace bloomgate::http {
namespace {

// Copying a small body beside its head is cheaper than a gathering write.
constexpr std::size_t kCopiedBodyBytes = 8 * 1024;
constexpr std::string_view kHttp2Preface = "PRI * HTTP/2.0\r\n\r\n";

std::string joined(HeadParts head) {
  std::string text;
  for (const std::string_view part : head) text += part;
  return text;
}

}  // namespace

Connection::Connection(Server& server, std::unique_ptr<net::Stream> stream, Peer peer)
    : server_(server),
      stream_(std::move(stream)),
      peer_(std::move(peer)),
      timer_(server.loop_, [this] { on_timeout(); }) {
  stream_->set_handler(*this);
}

Connection::~Connection() {
  if (observer_ != nullptr) observer_->on_exchange_lost();
}

void Connection::start(const net::Accepted& accepted, bool over_limit) {
  descriptor_ = accepted.descriptor;
  came_kept_alive_ = accepted.is_kept_alive;
  over_limit_ = over_limit;
  idle_since_ = steady_now();
  advance();
}

void Connection::begin_draining() {
  if (state_ != State::awaiting_request) return;
  idle_since_ = steady_now();
  advance();
}

void Connection::on_input() {
  advance();
}

void Connection::on_input_end(bool clean) {
  input_ended_ = true;
  clean ? advance() : drop();
}

void Connection::on_partly_sent() {
  watch_for_stall();
}

void Connection::on_drained() {
  if (state_ == State::exchanging) {
    watch_for_stall();
    if (observer_ != nullptr) observer_->on_client_drained();
    return;
  }
  if (state_ == State::closing) timer_.expire_after(kLinger);
  idle_since_ = coarse_now();
  advance();
}

void Connection::on_write_failed() {
  drop();
}

void Connection::on_timeout() {
  const std::size_t unsent = stream_->unsent();
  if (unsent == 0 && state_ == State::exchanging) return lose_exchange(408, "the request's body came too slowly");
  if (unsent == 0 && state_ == State::awaiting_request && reading_head_) {
    return refuse(408, "the request's head came too slowly");
  }
  if (unsent == 0 && state_ == State::awaiting_request && server_.replacement_ && !peer_.secure) {
    server_.replacement_->take_connection(net::SharedDescriptor(net::duplicate(descriptor_)));
  }
  if (unsent > 0) stream_->reset_on_close();
  drop();
}

void Connection::advance() {
  advancing_ = true;
  for (bool changed = true; changed && stream_;) {
    changed = state_ == State::awaiting_request ? await_request()
              : state_ == State::exchanging     ? feed_observer()
                                                : linger();
  }
  advancing_ = false;
}

// Keeps handlers from being entered again from inside their own calls. The server deletes connections by a later
// task on the same loop, so this one is still there.
void Connection::advance_soon() {
  if (!advancing_ && stream_) server_.loop_.post([this] { advance(); });
}

bool Connection::await_request() {
  if (stream_->unsent() > 0) {  // a client that pipelines without reading gets no further
    watch_for_stall();
    return false;
  }
  while (stream_->input().starts_with("\r\n")) stream_->consume(2);
  const std::string_view input = stream_->input();
  const bool has_begun = !input.empty() && input != "\r";
  const Parsed parsed = has_begun ? parser_.parse_head(input, request_, server_.limits_.max_head_bytes) : Parsed{};
  if (parsed.error != ParseError::none && arrival_ == Instant{} && input.starts_with(kHttp2Preface)) {
    // A client that chose HTTP/2 by ALPN starts in the same way.
    server_.serve_http2(std::move(stream_), peer_, over_limit_);
    close();
  } else if (parsed.error != ParseError::none) {
    const auto [status, message] = refusal_for(parsed.error);
    refuse(status, message);
  } else if (parsed.consumed == 0) {
    input_ended_ ? close() : read_head(has_begun);
    return false;
  } else if (over_limit_) {
    refuse(503, "too many connections");
  } else {
    stream_->consume(parsed.consumed);
    timer_.cancel();
    reading_head_ = false;
    // A client that asks for the close sends nothing more, unless it is a body's tail or TLS's farewell.
    lingers_ = request_.keep_alive || request_.has_body() || peer_.secure;
    state_ = State::exchanging;
    arrival_ = steady_now();
    server_.handler_.on_request(*this);
  }
  return true;
}

Duration Connection::idle_timeout() const {
  if (server_.replacement_ && peer_.secure && !over_limit_) return server_.replacement_->tls_idle_timeout;
  if (server_.draining_ || over_limit_) return kDrainingIdleTimeout;
  return arrival_ == Instant{} && !came_kept_alive_ ? server_.limits_.head_timeout : server_.limits_.idle_timeout;
}

void Connection::read_head(bool has_begun) {
  if (!has_begun) {
    parser_.shrink(request_);
    timer_.expire_at(idle_since_ + idle_timeout());
  } else if (!std::exchange(reading_head_, true)) {
    timer_.expire_after(server_.limits_.head_timeout);
  }
  stream_->shrink_input();
  stream_->read();
}

bool Connection::feed_observer() {
  if (observer_ == nullptr) return false;
  if (parser_.is_done()) {
    // Reading on is the only way to learn that the client has left.
    if (!stream_->input().empty()) return false;
    if (!input_ended_) {
      stream_->shrink_input();
      stream_->read();
    } else if (!std::exchange(half_close_told_, true)) {
      observer_->on_client_half_closed();
      return true;
    }
    return false;
  }
  if (body_paused_) return false;
  const Parsed parsed = parser_.parse_body(stream_->input());
  if (parsed.error != ParseError::none || (parsed.consumed == 0 && input_ended_)) {
    lose_exchange(400, "the request's body is malformed or cut off");
    return true;
  }
  if (parsed.consumed == 0) {
    watch_for_stall();
    stream_->read();
    return false;
  }
  stream_->consume(parsed.consumed);
  if (!parsed.body.empty()) observer_->on_request_body(parsed.body);
  if (observer_ != nullptr && parser_.is_done()) {
    watch_for_stall();
    observer_->on_request_end(parser_.trailers());
  }
  return true;
}

bool Connection::linger() {
  // Even a stray byte would destroy what the kernel has yet to send.
  lingers_ = lingers_ || !stream_->input().empty() || (stream_->unsent() == 0 && stream_->is_held_by_kernel());
  if (!stream_->input().empty() && stream_->unsent() == 0) {
    timer_.expire_at(std::min(steady_now() + kLinger, idle_since_ + kLongestLinger));
  }
  stream_->consume(stream_->input().size());
  if (lingers_ && !input_ended_) {
    stream_->read();
  } else if (stream_->unsent() == 0) {
    close();
  }
  return false;
}

// For what never became a request.
void Connection::refuse(int status, std::string_view message) {
  request_ = {};
  request_.keep_alive = false;
  state_ = State::exchanging;
  arrival_ = steady_now();
  reply_error(*this, status, message, status == 503 ? "Retry-After: 1\r\n" : "");
}

void Connection::lose_exchange(int status, std::string_view message) {
  if (observer_ == nullptr) return drop();
  std::exchange(observer_, nullptr)->on_exchange_lost();
  status_ == 0 ? reply_error(*this, status, message) : abort();
}

void Connection::set_label(void* context, int outcome) {
  label_context_ = context;
  label_outcome_ = outcome;
}

void Connection::append_head(std::string& out, int status, HeadParts head, std::optional<std::uint64_t> length) {
  status_ = status;
  const bool goes_on_reading = observer_ != nullptr && status < 300;
  keep_alive_ = request_.keep_alive && (goes_on_reading || parser_.is_done()) && !server_.draining_;
  for (const std::string_view part : head) out += part;
  const bool has_body = status_has_body(status);
  if (!has_body || request_.is_head()) {
    framing_ = Framing::none;
  } else if (length) {
    framing_ = Framing::sized;
  } else if (request_.is_http_1_0) {
    framing_ = Framing::until_close;
    keep_alive_ = false;
  } else {
    framing_ = Framing::chunked;
    out += "Transfer-Encoding: chunked\r\n";
  }
  if (has_body && length) append_content_length(out, *length);
  if (!keep_alive_) {
    out += "Connection: close\r\n";
  } else if (request_.is_http_1_0) {
    out += "Connection: keep-alive\r\n";
  }
  out += "\r\n";
}

void Connection::reply(int status, HeadParts head, std::string_view body, net::Owner owner) {
  if (stream_) {
    std::string& out = server_.scratch_;
    out.clear();
    append_head(out, status, head, body.size());
    if (framing_ == Framing::none) body = {};
    if (body.size() <= kCopiedBodyBytes) out += std::exchange(body, {});
    stream_->write(out, body, std::move(owner));
  }
  finish_exchange();
}

void Connection::observe(Observer& observer) {
  observer_ = &observer;
  if (!stream_) {
    server_.loop_.post([this] { drop(); });
  } else if (parser_.is_done() && !input_ended_) {
    feed_observer();  // only starts a read
  } else {
    advance_soon();
  }
}

void Connection::pause_request_body() {
  body_paused_ = true;
  watch_for_stall();
}

void Connection::resume_request_body() {
  if (std::exchange(body_paused_, false)) advance_soon();
}

void Connection::send_interim(int /*status*/, HeadParts head) {
  if (stream_ && !request_.is_http_1_0) stream_->write(joined(head) + "\r\n");
}

void Connection::begin(int status, HeadParts head, std::optional<std::uint64_t> length) {
  append_head(held(), status, head, length);
}

// The buffer is the server's, and is borrowed only until it is sent, so that a quiet connection holds none.
std::string& Connection::held() {
  if (held_.empty()) held_.swap(server_.spare_);
  return held_;
}

void Connection::send_held(std::string_view body, net::Owner owner) {
  std::string sent = std::exchange(held_, {});
  if (stream_) stream_->write(sent, body, std::move(owner));
  sent.clear();
  if (sent.capacity() > server_.spare_.capacity()) server_.spare_.swap(sent);
}

void Connection::write(std::string_view part, net::Owner owner) {
  if (!stream_ || framing_ == Framing::none || part.empty()) return;
  const bool is_chunk = framing_ == Framing::chunked;
  if (is_chunk) append_chunk_size(held(), part.size());
  if (part.size() <= kCopiedBodyBytes || (is_chunk && !owner)) {
    held() += part;
  } else {
    send_held(part, std::move(owner));
  }
  if (is_chunk) held() += "\r\n";
}

void Connection::flush() {
  send_held();
  watch_for_stall();
}

bool Connection::is_congested() const {
  return !stream_ || stream_->unsent() >= kCongestedBytes;
}

void Connection::end_body(std::string_view trailers) {
  if (framing_ != Framing::chunked) return;
  append_last_chunk(held(), trailers);
  framing_ = Framing::sized;
}

void Connection::end(std::string_view trailers) {
  end_body(trailers);
  send_held();
  finish_exchange();
}

void Connection::abort() {
  flush();
  keep_alive_ = false;
  // A sized or chunked body shows by itself that it is cut off, so what has been sent may still arrive.
  if (stream_ && framing_ != Framing::sized && framing_ != Framing::chunked) {
    stream_->reset_on_close();
    stream_.reset();
  }
  finish_exchange();
}

void Connection::tunnel(HeadParts head, std::unique_ptr<net::Stream> origin) {
  if (!stream_) return abort();
  status_ = 101;
  stream_->write(joined(head) + "Connection: Upgrade\r\n\r\n");
  tunnel_ = std::make_unique<Tunnel>(server_.loop_, std::move(stream_), std::move(origin),
                                     server_.limits_.stall_timeout, [this] { close(); });
  finish_exchange();
}

void Connection::finish_exchange() {
  idle_since_ = steady_now();
  observer_ = nullptr;
  server_.handler_.on_answered({request_, peer_, std::exchange(status_, 0), idle_since_ - arrival_,
                                std::exchange(label_context_, nullptr), std::exchange(label_outcome_, 0)});
  framing_ = Framing::none;
  body_paused_ = false;
  if (tunnel_) {
    state_ = State::tunnelling;
    return timer_.cancel();
  }
  if (!stream_) return close();
  state_ = keep_alive_ && parser_.is_done() ? State::awaiting_request : State::closing;
  if (state_ == State::closing) {
    stream_->end_output();
    stream_->unsent() > 0 ? watch_for_stall() : timer_.expire_after(kLinger);
  }
  if (advancing_) return;
  stream_->input().empty() ? advance() : advance_soon();
}

void Connection::watch_for_stall() {
  if (!stream_) return;
  const bool awaits_body = observer_ != nullptr && !parser_.is_done() && !body_paused_;
  if (stream_->unsent() > 0 || awaits_body) {
    timer_.expire_at(coarse_now() + server_.limits_.stall_timeout);
  } else {
    timer_.cancel();
  }
}

// The client is gone. A handler that does not observe still answers, into nothing, and that closes the connection.
void Connection::drop() {
  stream_.reset();
  timer_.cancel();
  if (state_ != State::exchanging) return close();
  if (observer_ == nullptr) return;
  std::exchange(observer_, nullptr)->on_exchange_lost();
  finish_exchange();
}

void Connection::close() {
  if (std::exchange(state_, State::closed) == State::closed) return;
  stream_.reset();
  timer_.cancel();
  server_.forget(*this);
}

}  // namespace bloomgate::http
