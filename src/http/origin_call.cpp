#include "http/origin_call.hpp"

#include <utility>

#include "http/framing.hpp"

namespace bloomgate::http {
namespace {

constexpr std::size_t kMaxResponseHead = 256 * 1024;
constexpr std::size_t kMaxResentBytes = 256 * 1024;

}  // namespace

OriginCall::~OriginCall() {
  if (destroyed_ != nullptr) *destroyed_ = true;
  if (dial_token_) *dial_token_ = nullptr;
  leave_queue();
  hold_slot(false);
}

void OriginCall::start(std::string head, Traits traits) {
  output_ = std::move(head);
  traits_ = traits;
  can_resend_ = traits.is_idempotent;
  request_ended_ = !traits.has_body;
  const OriginOptions& options = pool_.options_;
  if (pool_.queue_.empty() && pool_.slots_in_use_ < options.max_concurrent) return take_turn();
  if (pool_.queue_.size() >= options.max_queued) return fail(OriginFailure::overloaded);
  const Instant deadline = steady_now() + options.queue_timeout;
  if (pool_.queue_.empty()) pool_.queue_timer_.expire_at(deadline);
  queued_ = pool_.queue_.insert(pool_.queue_.end(), {this, deadline});
}

void OriginCall::leave_queue() {
  if (queued_) pool_.queue_.erase(*std::exchange(queued_, std::nullopt));
}

void OriginCall::take_turn() {
  hold_slot(true);
  find_link();
}

void OriginCall::hold_slot(bool hold) {
  if (std::exchange(holds_slot_, hold) == hold) return;
  if (hold) {
    ++pool_.slots_in_use_;
  } else {
    pool_.release_slot();
  }
}

void OriginCall::find_link() {
  if (dials_ >= pool_.hosts_.size()) return fail(OriginFailure::unreachable);
  const Instant now = steady_now();
  const auto& host = pool_.next_host(now);
  auto link = OriginPool::take_idle(*host, now, can_resend_ && !traits_.has_body);
  link ? use(std::move(link)) : dial(host);
}

void OriginCall::dial(const std::shared_ptr<OriginHost>& host) {
  ++dials_;
  dialing_ = host;
  if (!dial_token_) dial_token_ = std::make_shared<OriginCall*>(this);
  host->dialer.dial(pool_.options_.connect_timeout,
                    [token = dial_token_](std::unique_ptr<net::Stream> stream, const std::string& failure) {
                      OriginCall* const call = *token;
                      if (call == nullptr) return;
                      auto dialed = std::move(call->dialing_);
                      call->pool_.report(*dialed, failure);
                      call->connect_failure_ = failure;
                      if (!stream) return call->find_link();
                      call->use(std::make_unique<OriginLink>(call->pool_.loop_, std::move(dialed), std::move(stream)));
                      call->on_drained();
                    });
}

void OriginCall::use(std::unique_ptr<OriginLink> link) {
  link_ = std::move(link);
  link_->call = this;
  can_resend_ = can_resend_ && link_->reused;
  // Slow uploads must not use up the slots: the origin is not working on them yet.
  hold_slot(request_ended_);
  send();
  if (half_closed_) link_->stream->end_output();
  link_->stream->read();
}

void OriginCall::send() {
  if (!link_) return;
  link_->stream->write(std::string_view(output_).substr(output_sent_));
  can_resend_ = can_resend_ && output_.size() <= kMaxResentBytes;
  if (!can_resend_) output_.clear();
  output_sent_ = output_.size();
  watch_for_stall();
}

// The deadline runs only while the origin is the one being waited for. An event stream may idle while it has a client.
void OriginCall::watch_for_stall() {
  const bool awaits_client = paused_ || (!request_ended_ && link_->stream->unsent() == 0);
  if (awaits_client || (is_event_stream_ && !half_closed_)) {
    link_->timer.cancel();
  } else {
    link_->timer.expire_after(pool_.options_.stall_timeout);
  }
}

void OriginCall::write_body(std::string_view part) {
  if (traits_.chunked) {
    append_chunk(output_, part);
  } else {
    output_ += part;
  }
  send();
}

void OriginCall::end_body(std::string_view trailers) {
  request_ended_ = true;
  if (traits_.chunked) append_last_chunk(output_, trailers);
  if (link_ && !head_delivered_) hold_slot(true);
  send();
}

bool OriginCall::is_congested() const {
  return output_.size() - output_sent_ + (link_ ? link_->stream->unsent() : 0) >= kCongestedBytes;
}

void OriginCall::half_close() {
  half_closed_ = true;
  if (!link_) return;
  link_->stream->end_output();
  watch_for_stall();
}

void OriginCall::pause() {
  paused_ = true;
  if (link_) watch_for_stall();
}

void OriginCall::resume() {
  if (std::exchange(paused_, false) && link_ && destroyed_ == nullptr) deliver();
}

void OriginCall::on_drained() {
  watch_for_stall();
  if (!is_congested()) handler_->on_origin_drained();
}

void OriginCall::on_input() {
  can_resend_ = false;
  deliver();
}

void OriginCall::on_input_end(bool clean) {
  if (can_resend_ && !half_closed_) {
    // The pooled connection was dead. Its fellows may be too, so the second try takes a new one.
    link_.reset();
    output_sent_ = 0;
    dials_ = 0;
    if (pool_.hosts_.empty()) return fail(OriginFailure::unreachable);
    return dial(pool_.next_host(steady_now()));
  }
  input_ended_cleanly_ = clean;
  deliver();
}

void OriginCall::deliver() {
  bool destroyed = false;
  destroyed_ = &destroyed;
  bool progressed = true;
  while (progressed && !paused_) {
    progressed = head_delivered_ ? deliver_body() : deliver_head();
    if (destroyed) return;
    if (!link_) break;
  }
  destroyed_ = nullptr;
  if (!link_ || paused_) return;
  if (input_ended_cleanly_) {
    const bool complete =
        head_delivered_ && *input_ended_cleanly_ && !link_->response.chunked && !link_->response.content_length;
    return complete ? finish() : fail(OriginFailure::broken);
  }
  handler_->on_waiting();
  if (paused_) return;
  watch_for_stall();
  link_->stream->read();
}

bool OriginCall::deliver_head() {
  Response& response = link_->response;
  const Parsed parsed = link_->parser.parse_head(link_->stream->input(), response, kMaxResponseHead, traits_.is_head);
  if (parsed.error == ParseError::none && parsed.consumed == 0) return false;
  link_->stream->consume(parsed.consumed);
  if (parsed.error != ParseError::none || (response.status == 101 && !traits_.wants_upgrade)) {
    fail(OriginFailure::broken);
  } else if (response.status == 101) {
    const auto link = std::move(link_);
    handler_->on_upgrade(link->response, std::move(link->stream));
  } else if (response.status < 200) {
    handler_->on_interim(response);
  } else {
    head_delivered_ = true;
    is_event_stream_ = !response.content_length &&
                       istarts_with(response.fields.find("Content-Type").value_or(""), "text/event-stream");
    hold_slot(false);
    handler_->on_head(response);
  }
  return true;
}

bool OriginCall::deliver_body() {
  if (link_->parser.is_done()) {
    finish();
    return true;
  }
  const Parsed parsed = link_->parser.parse_body(link_->stream->input());
  if (parsed.error != ParseError::none) {
    fail(OriginFailure::broken);
    return true;
  }
  link_->stream->consume(parsed.consumed);
  if (!parsed.body.empty()) handler_->on_body(parsed.body);
  return parsed.consumed > 0;
}

void OriginCall::finish() {
  auto link = std::move(link_);
  const std::string trailers(link->parser.trailers());
  const bool is_clean = link->response.keep_alive && request_ended_ && !half_closed_ && !input_ended_cleanly_ &&
                        link->stream->input().empty() && link->stream->unsent() == 0;
  if (is_clean) pool_.give_back(std::move(link), steady_now());
  handler_->on_end(trailers);
}

void OriginCall::fail(OriginFailure failure) {
  link_.reset();
  hold_slot(false);
  handler_->on_failure(failure);
}

}  // namespace bloomgate::http
