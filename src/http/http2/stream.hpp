#pragma once

#include <nghttp2/nghttp2.h>

#include "http/exchange.hpp"
#include "http/parser.hpp"
#include "net/output.hpp"

namespace bloomgate::http {

class Http2Connection;

// One request on an HTTP/2 connection. What nghttp2 reports is only noted, and advance() then tells the handler, so
// that neither is entered from inside the other. It lasts until the stream has closed and the exchange has ended.
class Http2Stream final : public Exchange {
 public:
  explicit Http2Stream(net::Output::Spares& spares) : output_(spares) {}
  ~Http2Stream();
  Http2Stream(const Http2Stream&) = delete;
  Http2Stream& operator=(const Http2Stream&) = delete;

  // Makes this a new stream, and returns the request that is to be filled in.
  Request& open(Http2Connection& connection, std::int32_t id, Instant now);
  // Frees what is large, so that the object can be kept for another stream.
  void clear();

  void note_head(ParseError error, Instant now);
  void note_body(std::string_view part);
  void note_trailer(std::string_view name, std::string_view value);
  void note_request_end() { state_.request_ended = true; }
  void note_closed(bool was_reset);
  // Moves the next `size` bytes of the answer's body to `out`.
  void take_output(std::size_t size, std::string& out);

  // Delivers the next event, if there is one.
  bool advance();
  Instant deadline() const;
  void time_out(Instant last_data_sent);

  bool is_due_after_sending() const { return is_drained() || has_unwanted_upload(); }
  bool has_whole_answer() const { return state_.output_ended; }
  bool is_over() const { return state_.closed && (state_.answered || !state_.started); }
  // What it holds that nothing else counts.
  std::size_t buffered_bytes() const;

  const Request& request() const override { return request_; }
  const Peer& peer() const override;
  Instant arrival() const override { return state_.arrival; }
  std::shared_ptr<Login>* login() override;
  void set_label(void* context, int outcome) override;
  void reply(int status, HeadParts head, std::string_view body, net::Owner owner) override;
  void observe(Observer& observer) override;
  void stop_observing() override { state_.observer = nullptr; }
  void pause_request_body() override { state_.body_paused = true; }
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
  struct State {
    std::int32_t id = 0;
    Instant arrival;
    Instant last_progress;
    ParseError error = ParseError::none;
    Observer* observer = nullptr;
    void* label_context = nullptr;
    int label_outcome = 0;
    int status = 0;
    std::size_t counted_elsewhere = 0;  // of the output

    // The request's side.
    bool has_head = false;
    bool started = false;  // the handler has it
    bool body_paused = false;
    bool window_widened = false;
    bool request_ended = false;
    bool end_told = false;
    bool departure_told = false;

    // The answer's side.
    bool awaits_drain = false;
    bool deferred = false;  // nghttp2 found no output, and must be told when there is some
    bool output_ended = false;
    bool answered = false;  // the exchange has ended
    bool reset_sent = false;
    bool cut_off = false;  // by a reset from either side, or with the connection
    bool closed = false;   // nghttp2 knows it no longer
  };

  nghttp2_session* session() const;
  bool start();
  bool is_drained() const {
    return state_.awaits_drain && state_.observer != nullptr && output_.empty() && !state_.cut_off;
  }
  bool has_unwanted_upload() const;
  bool tell_departure();
  bool feed_observer();
  void submit_head(int status, HeadParts head, std::optional<std::uint64_t> length, bool has_body);
  void take_turns();
  void keep_output(std::string_view part, net::Owner owner);
  ssize_t offer_output(std::size_t most, std::uint32_t& flags);
  void reset(std::uint32_t error_code);
  void finish();

  Http2Connection* connection_ = nullptr;
  State state_;
  Request request_;
  std::string body_;  // received, and not yet delivered; the stream's window bounds it
  std::string request_trailers_;
  net::Output output_;
  std::string response_trailers_;
};

}  // namespace bloomgate::http
