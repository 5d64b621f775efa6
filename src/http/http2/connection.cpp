#include "http/http2/connection.hpp"

#include <array>
#include <utility>

#include "base/body_memory.hpp"
#include "http/framing.hpp"
#include "http/http2/callbacks.hpp"

namespace bloomgate::http {
namespace {

// Each stream's own window is what holds an upload back, so that a paused one does not stop the others.
constexpr std::int32_t kConnectionWindow = 16 << 20;
constexpr std::size_t kMaxSpareStreams = 2048;
constexpr int kWritesPerTurn = 4;
constexpr std::size_t kHopelessHeadFactor = 4;  // a head this many times the limit is not read to its end
constexpr Rate kResets{.per_second = 33, .burst = 1000};

// Past this many bytes in the streams of all connections, each connection may have only a few streams.
constexpr std::size_t kMaxBufferedBytes = std::size_t{32} << 20;
constexpr std::size_t kFewStreams = 8;
std::atomic<std::size_t> buffered_by_all{0};

}  // namespace

Http2Connection::Http2Connection(Server& server, std::unique_ptr<net::Stream> socket, Peer peer, bool over_limit)
    : server_(server),
      spares_(*server.http2_spares_),
      socket_(std::move(socket)),
      session_(Callbacks::make_session(*this)),
      peer_(std::move(peer)),
      timer_(server.loop_, [this] { on_timeout(); }),
      idle_since_(steady_now()),
      socket_progress_(idle_since_),
      over_limit_(over_limit) {
  socket_->set_handler(*this);
}

Http2Connection::~Http2Connection() {
  count_buffered(0);
}

void Http2Connection::start() {
  const auto settings = std::to_array<nghttp2_settings_entry>(
      {{NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, kMaxStreams},
       {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, static_cast<std::uint32_t>(limits().max_head_bytes)},
       {NGHTTP2_SETTINGS_NO_RFC7540_PRIORITIES, 1}});
  nghttp2_submit_settings(session_.get(), NGHTTP2_FLAG_NONE, settings.data(), settings.size());
  nghttp2_session_set_local_window_size(session_.get(), NGHTTP2_FLAG_NONE, 0, kConnectionWindow);
  if (over_limit_ || server_.draining_) begin_draining();
  on_input();
}

// The first GOAWAY only warns, so that a request already on its way is still answered (RFC 9113 section 6.8).
void Http2Connection::begin_draining() {
  if (!session_ || going_away_ || go_away_at_ != Instant::max()) return;
  nghttp2_submit_shutdown_notice(session_.get());
  go_away_at_ = steady_now() + kDrainingIdleTimeout;
  advance_soon();
}

void Http2Connection::go_away() {
  go_away_at_ = Instant::max();
  going_away_ = true;
  const std::int32_t last = nghttp2_session_get_last_proc_stream_id(session_.get());
  nghttp2_submit_goaway(session_.get(), NGHTTP2_FLAG_NONE, last, NGHTTP2_NO_ERROR, nullptr, 0);
}

void Http2Connection::on_input() {
  const std::string_view input = socket_->input();
  socket_->consume(input.size());
  read_at_ = steady_now();
  advancing_ = true;
  if (!session_) {
    close_at_ = std::min(read_at_ + kLinger, socket_progress_ + kLongestLinger);
  } else if (nghttp2_session_mem_recv(session_.get(), reinterpret_cast<const std::uint8_t*>(input.data()),
                                      input.size()) < 0) {
    drop();
  }
  advance();
}

void Http2Connection::on_input_end(bool /*clean*/) {
  drop();
  advance();
}

void Http2Connection::on_partly_sent() {
  socket_progress_ = coarse_now();
}

void Http2Connection::on_drained() {
  socket_progress_ = coarse_now();
  close_at_ = socket_progress_ + kLinger;
  advance();
}

void Http2Connection::on_write_failed() {
  drop();
  advance();
}

void Http2Connection::on_timeout() {
  const Instant now = steady_now();
  advancing_ = true;
  if (socket_ && socket_->unsent() > 0 && now >= socket_progress_ + limits().stall_timeout) {
    socket_->reset_on_close();
    drop();
  } else if (!session_) {
    if (socket_ && socket_->unsent() == 0 && now >= close_at_) drop();
  } else if (building_ != nullptr && now >= building_->deadline()) {
    drop();  // no other frame can pass an unfinished head
  } else if (now >= go_away_at_ || now >= idle_deadline()) {
    go_away();
  } else {
    for (const auto& stream : streams_) {
      if (now >= stream->deadline()) stream->time_out(last_data_sent_);
    }
  }
  advance();
}

Http2Stream* Http2Connection::find(std::int32_t id) const {
  return static_cast<Http2Stream*>(nghttp2_session_get_stream_user_data(session_.get(), id));
}

bool Http2Connection::has_few_streams() const {
  return streams_.size() < kFewStreams;
}

// nghttp2 forgets a stream that is reset. Here it counts until its work has ended.
bool Http2Connection::has_room_for_stream() const {
  const std::size_t most =
      buffered_by_all.load(std::memory_order_relaxed) > kMaxBufferedBytes ? kFewStreams : kMaxStreams;
  const auto is_at_work = [](const auto& stream) { return !stream->is_over(); };
  return streams_.size() < most || std::cmp_less(std::ranges::count_if(streams_, is_at_work), most);
}

int Http2Connection::on_begin_request(std::int32_t id) {
  building_ = nullptr;
  if (!has_room_for_stream()) {
    nghttp2_submit_rst_stream(session_.get(), NGHTTP2_FLAG_NONE, id, NGHTTP2_REFUSED_STREAM);
    return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
  }
  if (spares_.streams.empty()) spares_.streams.push_back(std::make_unique<Http2Stream>(spares_.chunks));
  building_ = streams_.emplace_back(std::move(spares_.streams.back())).get();
  spares_.streams.pop_back();
  has_had_request_ = true;
  builder_.begin(building_->open(*this, id, read_at_), limits().max_head_bytes);
  nghttp2_session_set_stream_user_data(session_.get(), id, building_);
  return 0;
}

int Http2Connection::on_field(const nghttp2_frame& frame, std::string_view name, std::string_view value) {
  if (frame.headers.cat != NGHTTP2_HCAT_REQUEST) {
    if (Http2Stream* const stream = find(frame.hd.stream_id)) stream->note_trailer(name, value);
    return 0;
  }
  if (building_ == nullptr) return 0;
  builder_.add(name, value);
  return builder_.size() > kHopelessHeadFactor * limits().max_head_bytes ? NGHTTP2_ERR_CALLBACK_FAILURE : 0;
}

void Http2Connection::on_frame(const nghttp2_frame& frame) {
  if (frame.hd.type != NGHTTP2_HEADERS && frame.hd.type != NGHTTP2_DATA) return;
  const bool is_head = frame.hd.type == NGHTTP2_HEADERS && frame.headers.cat == NGHTTP2_HCAT_REQUEST;
  const bool is_last = (frame.hd.flags & NGHTTP2_FLAG_END_STREAM) != 0;
  Http2Stream* const stream = is_head ? std::exchange(building_, nullptr) : find(frame.hd.stream_id);
  if (stream == nullptr) return;
  if (is_head) stream->note_head(builder_.finish(!is_last), read_at_);
  if (is_last) stream->note_request_end();
}

// Resets that the client provokes count like those that it sends.
void Http2Connection::on_stream_closed(std::int32_t id, std::uint32_t error_code) {
  Http2Stream* const stream = find(id);
  const bool was_reset = error_code != NGHTTP2_NO_ERROR || stream == nullptr || !stream->has_whole_answer();
  if (stream != nullptr) stream->note_closed(was_reset);
  if (stream == building_) building_ = nullptr;
  if (stream != nullptr && !stream->is_over()) has_work_ = true;
  if (was_reset && !resets_.try_take(kResets, coarse_now())) {
    nghttp2_session_terminate_session(session_.get(), NGHTTP2_ENHANCE_YOUR_CALM);
  }
}

int Http2Connection::on_send_data(Http2Stream& stream, std::string_view frame_head, std::size_t size) {
  std::string& out = server_.scratch_;
  out += frame_head;
  stream.take_output(size, out);
  has_sent_data_ = true;
  return out.size() >= kCongestedBytes ? NGHTTP2_ERR_PAUSE : 0;
}

// Answers that are given in one turn of the loop share a write. The server deletes connections by a later task on the
// same loop, so this one is still there.
void Http2Connection::advance_soon() {
  if (std::exchange(has_work_, true) || advancing_ || forgotten_) return;
  server_.loop_.post([this] { advance(); });
}

void Http2Connection::advance() {
  if (forgotten_) return;
  advancing_ = true;
  do {
    tell_handlers();
    send();
  } while (has_work_ || std::ranges::any_of(streams_, &Http2Stream::is_due_after_sending));
  advancing_ = false;
  settle();
}

// One stream's handler can make work for an earlier stream.
void Http2Connection::tell_handlers() {
  do {
    has_work_ = false;
    for (const auto& stream : streams_) {
      while (stream->advance()) {
      }
    }
  } while (has_work_);
}

void Http2Connection::send() {
  std::string& out = server_.scratch_;
  for (int writes = 0; session_ && socket_->unsent() < kCongestedBytes; ++writes) {
    if (nghttp2_session_want_write(session_.get()) == 0) break;
    if (writes == kWritesPerTurn) return server_.loop_.post([this] { advance(); });
    out.clear();
    const Instant last_data_sent = std::exchange(last_data_sent_, coarse_now());
    ssize_t size = 0;
    for (const std::uint8_t* frame = nullptr; out.size() < kCongestedBytes;) {
      size = nghttp2_session_mem_send(session_.get(), &frame);
      if (size <= 0) break;
      out.append(reinterpret_cast<const char*>(frame), static_cast<std::size_t>(size));
    }
    if (size < 0) return drop();
    if (socket_->unsent() == 0) socket_progress_ = last_data_sent_;
    if (!std::exchange(has_sent_data_, false)) last_data_sent_ = last_data_sent;
    socket_->write(out);
    if (out.size() < kCongestedBytes) break;
  }
  if (session_ && nghttp2_session_want_read(session_.get()) == 0 && nghttp2_session_want_write(session_.get()) == 0) {
    linger();
  }
}

// Puts finished streams away, and waits for whatever comes next.
void Http2Connection::settle() {
  Instant deadline = Instant::max();
  std::size_t buffered = 0;
  const bool had_streams = !streams_.empty();
  for (auto& stream : streams_) {
    if (!stream->is_over()) {
      deadline = std::min(deadline, stream->deadline());
      buffered += stream->buffered_bytes();
    } else if (stream->clear(); spares_.streams.size() < kMaxSpareStreams) {
      spares_.streams.push_back(std::move(stream));
    } else {
      stream.reset();
    }
  }
  std::erase(streams_, nullptr);
  count_buffered(buffered);
  if (had_streams && streams_.empty()) idle_since_ = coarse_now();

  if (!socket_) {
    timer_.cancel();
    if (streams_.empty() && !std::exchange(forgotten_, true)) server_.forget(*this);
    return;
  }
  if (socket_->unsent() > 0) {
    deadline = std::min(deadline, socket_progress_ + limits().stall_timeout);
  } else if (!session_) {
    deadline = close_at_;
  }
  timer_.expire_at(session_ ? std::min({deadline, go_away_at_, idle_deadline()}) : deadline);
  if (!is_backed_up()) socket_->read();
}

// A client that sends without reading gets no further. Bodies are not in this queue.
bool Http2Connection::is_backed_up() const {
  return session_ && nghttp2_session_get_outbound_queue_size(session_.get()) > 4 * kMaxStreams;
}

void Http2Connection::count_buffered(std::size_t bytes) {
  bytes -= std::min(bytes, body_memory::kUncountedBytes);
  if (bytes != counted_bytes_) buffered_by_all += bytes - std::exchange(counted_bytes_, bytes);
}

Instant Http2Connection::idle_deadline() const {
  if (!streams_.empty() || going_away_) return Instant::max();
  return idle_since_ + (has_had_request_ ? limits().idle_timeout : limits().head_timeout);
}

void Http2Connection::end_session() {
  session_.reset();
  building_ = nullptr;
  for (const auto& stream : streams_) stream->note_closed(true);
  has_work_ = true;
}

// Closing with input unread resets the connection, which can destroy the last answers on their way.
void Http2Connection::linger() {
  end_session();
  socket_->end_output();
  socket_progress_ = steady_now();
  close_at_ = socket_progress_ + kLinger;
}

void Http2Connection::drop() {
  end_session();
  socket_.reset();
}

}  // namespace bloomgate::http
