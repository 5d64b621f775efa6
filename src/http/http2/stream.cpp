#include "http/http2/stream.hpp"

#include <utility>

#include "base/body_memory.hpp"
#include "http/framing.hpp"
#include "http/http2/connection.hpp"

namespace bloomgate::http {
namespace {

constexpr std::size_t kFrameBytes = 16 * 1024;
constexpr std::size_t kKeptRequestBytes = 4096;
// The first window of 64 KB would hold a distant client's upload to about a megabyte a second.
constexpr std::int32_t kUploadWindow = 512 * 1024;

void release(std::string& text) {
  if (text.capacity() > std::string().capacity()) std::string().swap(text);
  text.clear();
}

}  // namespace

Http2Stream::~Http2Stream() {
  if (state_.observer != nullptr) state_.observer->on_exchange_lost();
}

Request& Http2Stream::open(Http2Connection& connection, std::int32_t id, Instant now) {
  connection_ = &connection;
  state_ = {.id = id, .arrival = now, .last_progress = now};
  return request_;
}

void Http2Stream::clear() {
  if (request_.storage_bytes() > kKeptRequestBytes) request_ = Request{};
  for (std::string* text : {&body_, &request_trailers_, &response_trailers_}) release(*text);
}

nghttp2_session* Http2Stream::session() const {
  return connection_->session_.get();
}

const Peer& Http2Stream::peer() const {
  return connection_->peer_;
}

std::shared_ptr<Login>* Http2Stream::login() {
  return &connection_->login_;
}

void Http2Stream::note_head(ParseError error, Instant now) {
  state_.has_head = true;
  state_.error = error;
  state_.arrival = now;
  state_.end_told = !request_.has_body();
}

void Http2Stream::note_body(std::string_view part) {
  state_.last_progress = coarse_now();
  if (state_.answered) {
    nghttp2_session_consume_stream(session(), state_.id, part.size());
  } else {
    body_ += part;
  }
}

void Http2Stream::note_trailer(std::string_view name, std::string_view value) {
  if (request_trailers_.size() + name.size() + value.size() > connection_->limits().max_head_bytes) {
    return reset(NGHTTP2_ENHANCE_YOUR_CALM);
  }
  append_field(request_trailers_, name, value);
}

void Http2Stream::note_closed(bool was_reset) {
  if (std::exchange(state_.closed, true)) return;
  state_.cut_off |= was_reset || !state_.request_ended || !output_.empty();
  output_.clear();
}

std::size_t Http2Stream::buffered_bytes() const {
  return request_.storage_bytes() + body_.size() + request_trailers_.size() + output_.size() -
         std::min(output_.size(), state_.counted_elsewhere);
}

bool Http2Stream::advance() {
  if (!state_.started) return start();
  if (has_unwanted_upload()) reset(NGHTTP2_NO_ERROR);
  if (state_.observer == nullptr) return false;
  return state_.cut_off ? tell_departure() : feed_observer();
}

bool Http2Stream::start() {
  if (!state_.has_head || state_.closed || state_.reset_sent) return false;
  state_.started = true;
  if (state_.error != ParseError::none) {
    const auto [status, message] = refusal_for(state_.error);
    reply_error(*this, status, message);
  } else if (connection_->over_limit_) {
    reply_error(*this, 503, "too many connections", "Retry-After: 1\r\n");
  } else {
    connection_->handler().on_request(*this);
  }
  return true;
}

// Once the answer has left, the rest of the request is not wanted (RFC 9113 section 8.1).
bool Http2Stream::has_unwanted_upload() const {
  return state_.answered && !state_.request_ended && !state_.closed && !state_.reset_sent &&
         nghttp2_session_get_stream_local_close(session(), state_.id) == 1;
}

// An origin that has a whole request works on it whatever the client does. So the exchange, and its place among the
// connection's streams, last until the origin answers or has been told.
bool Http2Stream::tell_departure() {
  if (state_.status == 0 && state_.end_told) {
    if (std::exchange(state_.departure_told, true)) return false;
    state_.observer->on_client_half_closed();
  } else {
    std::exchange(state_.observer, nullptr)->on_exchange_lost();
    finish();
  }
  return true;
}

bool Http2Stream::feed_observer() {
  if (is_drained()) {
    state_.awaits_drain = false;
    state_.observer->on_client_drained();
    return true;
  }
  if (state_.body_paused || state_.end_told) return false;
  if (!body_.empty()) {
    const std::string part = std::exchange(body_, {});
    if (!state_.closed && !state_.request_ended) {
      nghttp2_session_consume_stream(session(), state_.id, part.size());
      if (connection_->has_few_streams() && !std::exchange(state_.window_widened, true)) {
        nghttp2_session_set_local_window_size(session(), NGHTTP2_FLAG_NONE, state_.id, kUploadWindow);
      }
    }
    state_.observer->on_request_body(part);
    return true;
  }
  if (!state_.request_ended) return false;
  state_.end_told = true;
  state_.observer->on_request_end(request_trailers_);
  return true;
}

// It runs only while the client is the one being waited for.
Instant Http2Stream::deadline() const {
  const ServerLimits& limits = connection_->limits();
  if (state_.closed || state_.reset_sent) return Instant::max();
  if (!state_.has_head) return state_.arrival + limits.head_timeout;
  const bool awaits_body = state_.observer != nullptr && !state_.request_ended && !state_.body_paused;
  return awaits_body || state_.answered || !output_.empty() ? state_.last_progress + limits.stall_timeout
                                                            : Instant::max();
}

void Http2Stream::time_out(Instant last_data_sent) {
  const bool waits_for_its_turn = !output_.empty() && last_data_sent > state_.last_progress &&
                                  nghttp2_session_get_stream_remote_window_size(session(), state_.id) > 0;
  if (waits_for_its_turn) {
    state_.last_progress = last_data_sent;
  } else if (state_.status == 0 && state_.observer != nullptr) {
    std::exchange(state_.observer, nullptr)->on_exchange_lost();
    reply_error(*this, 408, "the request's body came too slowly");
  } else {
    reset(NGHTTP2_CANCEL);
  }
}

void Http2Stream::set_label(void* context, int outcome) {
  state_.label_context = context;
  state_.label_outcome = outcome;
}

void Http2Stream::observe(Observer& observer) {
  state_.observer = &observer;
  state_.last_progress = coarse_now();
  if (!state_.end_told || !state_.request_ended || state_.cut_off) connection_->advance_soon();
}

void Http2Stream::resume_request_body() {
  if (!std::exchange(state_.body_paused, false)) return;
  state_.last_progress = coarse_now();
  connection_->advance_soon();
}

void Http2Stream::send_interim(int status, HeadParts head) {
  if (state_.closed) return;
  const auto fields = connection_->field_list().of_head(status, head, std::nullopt);
  nghttp2_submit_headers(session(), NGHTTP2_FLAG_NONE, state_.id, nullptr, fields.data(), fields.size(), nullptr);
  connection_->advance_soon();
}

void Http2Stream::submit_head(int status, HeadParts head, std::optional<std::uint64_t> length, bool has_body) {
  state_.status = status;
  if (state_.closed) return;
  if (!status_has_body(status)) length.reset();
  state_.output_ended = !has_body || !status_has_body(status) || request_.is_head();
  const nghttp2_data_provider body{{.ptr = this},
                                   [](nghttp2_session*, std::int32_t, std::uint8_t*, std::size_t most,
                                      std::uint32_t* flags, nghttp2_data_source* source, void*) {
                                     return static_cast<Http2Stream*>(source->ptr)->offer_output(most, *flags);
                                   }};
  const auto fields = connection_->field_list().of_head(status, head, length);
  const nghttp2_data_provider* const provider = state_.output_ended ? nullptr : &body;
  if (nghttp2_submit_response(session(), state_.id, fields.data(), fields.size(), provider) != 0) {
    return reset(NGHTTP2_INTERNAL_ERROR);
  }
  if (provider != nullptr && length.value_or(SIZE_MAX) > kFrameBytes) take_turns();
}

// By default an answer is sent whole before the next, so a large one would hold up small ones (RFC 9218 section 4.2).
void Http2Stream::take_turns() {
  const nghttp2_extpri incremental{NGHTTP2_EXTPRI_DEFAULT_URGENCY, 1};
  nghttp2_session_change_extpri_stream_priority(session(), state_.id, &incremental, 1);
}

void Http2Stream::reply(int status, HeadParts head, std::string_view body, net::Owner owner) {
  submit_head(status, head, body.size(), !body.empty());
  keep_output(body, std::move(owner));
  state_.output_ended = true;
  finish();
}

void Http2Stream::begin(int status, HeadParts head, std::optional<std::uint64_t> length) {
  submit_head(status, head, length, true);
}

void Http2Stream::write(std::string_view part, net::Owner owner) {
  if (output_.empty()) state_.last_progress = coarse_now();
  keep_output(part, std::move(owner));
}

void Http2Stream::keep_output(std::string_view part, net::Owner owner) {
  if (state_.closed || state_.output_ended) return;
  if (owner && part.size() > body_memory::kUncountedBytes) state_.counted_elsewhere = part.size();
  output_.append(part, std::move(owner));
}

void Http2Stream::flush() {
  state_.awaits_drain = !output_.empty();
  if (!state_.closed && std::exchange(state_.deferred, false)) nghttp2_session_resume_data(session(), state_.id);
  connection_->advance_soon();
}

bool Http2Stream::is_congested() const {
  return state_.cut_off || output_.size() >= kCongestedBytes;
}

ssize_t Http2Stream::offer_output(std::size_t most, std::uint32_t& flags) {
  if (output_.empty() && !state_.output_ended) {
    state_.deferred = true;
    return NGHTTP2_ERR_DEFERRED;
  }
  const std::size_t size = std::min(most, output_.size());
  flags |= NGHTTP2_DATA_FLAG_NO_COPY;
  if (size < output_.size() || !state_.output_ended) return static_cast<ssize_t>(size);
  flags |= NGHTTP2_DATA_FLAG_EOF;
  if (!response_trailers_.empty()) {
    const auto fields = connection_->field_list().of_trailers(response_trailers_);
    if (nghttp2_submit_trailer(session(), state_.id, fields.data(), fields.size()) == 0) {
      flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
    }
  }
  return static_cast<ssize_t>(size);
}

void Http2Stream::take_output(std::size_t size, std::string& out) {
  state_.last_progress = connection_->last_data_sent_;
  state_.counted_elsewhere -= std::min(size, state_.counted_elsewhere);
  while (size > 0) {
    const std::string_view part = output_.front().rest().substr(0, size);
    out += part;
    size -= part.size();
    output_.consume(part.size());
  }
}

void Http2Stream::end_body(std::string_view trailers) {
  if (state_.closed || std::exchange(state_.output_ended, true)) return connection_->advance_soon();
  response_trailers_ = trailers;
  flush();
}

void Http2Stream::end(std::string_view trailers) {
  end_body(trailers);
  finish();
}

void Http2Stream::abort() {
  reset(NGHTTP2_INTERNAL_ERROR);
  finish();
}

// No request on HTTP/2 asks for an upgrade.
void Http2Stream::tunnel(HeadParts /*head*/, std::unique_ptr<net::Stream> /*origin*/) {
  abort();
}

void Http2Stream::reset(std::uint32_t error_code) {
  if (state_.closed || std::exchange(state_.reset_sent, true)) return;
  state_.cut_off = true;
  nghttp2_submit_rst_stream(session(), NGHTTP2_FLAG_NONE, state_.id, error_code);
  connection_->advance_soon();
}

void Http2Stream::finish() {
  state_.observer = nullptr;
  state_.answered = true;
  state_.last_progress = steady_now();
  if (!body_.empty() && !state_.closed) nghttp2_session_consume_stream(session(), state_.id, body_.size());
  release(body_);
  connection_->handler().on_answered({request_, peer(), state_.status, state_.last_progress - state_.arrival,
                                      state_.label_context, state_.label_outcome});
  connection_->advance_soon();
}

}  // namespace bloomgate::http
