#include "http/origin_call.hpp"

#include <utility>

#include "http/framing.hpp"
#include "net/descriptors.hpp"

namespace bloomgate::http {
namespace {

constexpr std::size_t kMaxResponseHead = 256 * 1024;
constexpr std::size_t kMaxResentBytes = 256 * 1024;
// Told that its client has left, an origin closes the connection but usually works on. Until it has had this long to
// answer it is not told, so that the cap on its work holds.
constexpr Duration kHalfCloseDelay = 5s;

void replace_host(std::string& head, std::string_view host) {
  constexpr std::string_view kName = "\r\nHost: ";
  const std::size_t line = head.find(kName);
  if (line == std::string::npos) return;
  const std::size_t value = line + kName.size();
  head.replace(value, head.find('\r', value) - value, host);
}

}  // namespace

OriginCall::~OriginCall() {
  if (destroyed_ != nullptr) *destroyed_ = true;
  if (dial_token_) *dial_token_ = nullptr;
  leave_queue();
  hold_slot(false);
}

void OriginCall::start(std::string head, Traits traits) {
  output_ = std::move(head);
  if (!checked_) pool_ = &pool_->pool_for(output_);
  if (!pool_->options_.host.empty()) replace_host(output_, pool_->options_.host);
  const std::string_view request_line = std::string_view(output_).substr(0, output_.find('\r'));
  target_ = static_cast<std::uint8_t>(std::hash<std::string_view>{}(request_line));
  starts_login_ = starts_login(output_);
  traits_ = traits;
  can_resend_ = traits.is_idempotent;
  body_left_ = traits.content_length;
  request_ended_ = !traits.chunked && body_left_ == 0;
  checked_ ? dial(checked_) : wait_for_turn();
}

void OriginCall::wait_for_turn() {
  const OriginOptions& options = pool_->options_;
  auto& queue = pool_->queue_;
  if (queue.empty() && pool_->has_free_slot() && !pool_->is_over_share(target_)) return take_turn();
  if (pool_->queued() >= options.max_queued) return fail(OriginFailure::overloaded);
  if (queue.empty()) pool_->queue_timer_.expire_at({});
  queued_ = queue.insert(queue.end(), {this, steady_now() + options.queue_timeout, &queue});
}

void OriginCall::leave_queue() {
  if (const auto place = std::exchange(queued_, std::nullopt)) (*place)->list->erase(*place);
}

void OriginCall::take_turn() {
  hold_slot(true);
  link_ ? send() : find_link();
}

void OriginCall::hold_slot(bool hold) {
  if (std::exchange(holds_slot_, hold) == hold) return;
  hold ? pool_->take_slot(target_) : pool_->release_slot(target_);
}

void OriginCall::find_link(bool needs_new) {
  if (auto own = login_ ? pool_->take_private(*login_) : nullptr) return use(std::move(own));
  const auto host = pool_->next_host(failed_hosts_);
  if (!host) return fail(OriginFailure::unreachable);
  const bool can_retry = can_resend_ && !traits_.chunked && traits_.content_length == 0;
  auto link = needs_new ? nullptr : OriginPool::take_idle(*host, steady_now(), can_retry);
  link ? use(std::move(link)) : dial(host);
}

void OriginCall::dial(const std::shared_ptr<OriginHost>& host) {
  if (!net::has_free_descriptor(net::DescriptorUse::origin)) return fail(OriginFailure::overloaded);
  dialing_ = host;
  if (!dial_token_) dial_token_ = std::make_shared<OriginCall*>(this);
  host->dialer.dial(pool_->options_.connect_timeout,
                    [token = dial_token_](std::unique_ptr<net::Stream> stream, const std::string& failure) {
                      OriginCall* const call = *token;
                      if (call == nullptr) return;
                      auto dialed = std::move(call->dialing_);
                      call->connect_failure_ = failure;
                      if (!stream && call->checked_) return call->fail(OriginFailure::unreachable);
                      if (!stream) {
                        dialed->health->note_failure();
                        dialed->health->eject("unreachable: " + failure);
                        call->failed_hosts_.push_back(std::move(dialed));
                        return call->find_link(true);
                      }
                      call->use(std::make_unique<OriginLink>(call->pool_->loop_, std::move(dialed), std::move(stream)));
                    });
}

void OriginCall::use(std::unique_ptr<OriginLink> link) {
  link_ = std::move(link);
  link_->call = this;
  link_->is_private |= starts_login_;
  OriginHost& host = *link_->host;
  answers_before_ = host.health->answers();
  if (host.owes_since == Instant::max()) host.owes_since = coarse_now();
  // Slow uploads must not use up the slots: the origin is not working on them yet.
  hold_slot(request_ended_ && !checked_);
  send();
  link_->stream->read();
  if (!request_ended_ && !is_congested()) handler_->on_origin_drained();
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
  if (half_close_ == HalfClose::pending && head_delivered_) pass_on_half_close();
  const bool awaits_us = paused_ || queued_ || (!request_ended_ && link_->stream->unsent() == 0);
  if (awaits_us || (is_event_stream_ && half_close_ == HalfClose::none)) {
    link_->timer.cancel();
  } else if (half_close_ == HalfClose::pending) {
    link_->timer.expire_after(kHalfCloseDelay);
  } else {
    link_->timer.expire_after(pool_->options_.stall_timeout);
  }
}

void OriginCall::write_body(std::string_view part) {
  if (traits_.chunked) {
    append_chunk(output_, part);
  } else {
    output_ += part;
    body_left_ -= part.size();
  }
  if (traits_.chunked || body_left_ > 0) send();
}

// The origin starts work when it has the last piece, so that waits for a slot.
void OriginCall::end_body(std::string_view trailers) {
  request_ended_ = true;
  if (traits_.chunked) append_last_chunk(output_, trailers);
  if (link_ && !head_delivered_) return wait_for_turn();
  send();
  if (ended_early_ && !is_uploading()) finish();
}

bool OriginCall::is_congested() const {
  return output_.size() - output_sent_ + (link_ ? link_->stream->unsent() : 0) >= kCongestedBytes;
}

void OriginCall::half_close() {
  half_close_ = HalfClose::pending;
  if (link_) watch_for_stall();
}

void OriginCall::pass_on_half_close() {
  half_close_ = HalfClose::passed_on;
  can_resend_ = false;
  link_->stream->end_output();
}

void OriginCall::on_timeout() {
  if (half_close_ == HalfClose::pending) {
    pass_on_half_close();
    return watch_for_stall();
  }
  // One slow request does not show that the host hangs, if it has answered others meanwhile.
  BackendHealth& health = *link_->host->health;
  if (!checked_ && !head_delivered_ && health.answers() == answers_before_)
    health.eject("not answering: a request timed out");
  if (!try_another_host()) fail(OriginFailure::timed_out);
}

// Only once, since it may be the request that brings a host down.
bool OriginCall::try_another_host() {
  if (!can_resend_ || has_moved_ || checked_ || !pool_->has_working_host_besides(*link_->host)) return false;
  has_moved_ = true;
  link_->host->health->note_failure();
  failed_hosts_.push_back(link_->host);
  resend();
  return true;
}

void OriginCall::resend() {
  link_.reset();
  leave_queue();
  output_sent_ = 0;
  find_link(true);
}

bool OriginCall::is_uploading() const {
  return !request_ended_ || link_->stream->unsent() > 0;
}

void OriginCall::pause() {
  paused_ = true;
  if (link_) watch_for_stall();
}

void OriginCall::resume() {
  if (std::exchange(paused_, false) && link_ && destroyed_ == nullptr) deliver();
}

void OriginCall::on_drained() {
  if (ended_early_ && !is_uploading()) return finish();
  watch_for_stall();
  if (!is_congested()) handler_->on_origin_drained();
}

void OriginCall::on_input() {
  can_resend_ = false;
  if (request_ended_ && output_sent_ == output_.size()) {  // a stream may last long
    std::string().swap(output_);
    output_sent_ = 0;
  }
  deliver();
}

void OriginCall::on_input_end(bool clean) {
  // The pooled connection was dead. Its fellows may be too, so the second try takes a new one.
  if (can_resend_ && link_->reused) return resend();
  if (try_another_host()) return;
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
    return true;
  }
  link_->host->owes_since = Instant::max();
  if (!checked_ && (response.status == 101 || response.status >= 200)) link_->host->health->note_answer();
  if (response.status == 101) {
    const auto link = std::move(link_);
    handler_->on_upgrade(link->response, std::move(link->stream));
  } else if (response.status < 200) {
    handler_->on_interim(response);
  } else {
    head_delivered_ = true;
    link_->is_private |= confirms_login(response);
    is_event_stream_ = !response.content_length &&
                       istarts_with(response.fields.find("Content-Type").value_or(""), "text/event-stream");
    hold_slot(false);
    if (queued_) {
      leave_queue();
      send();
    }
    handler_->on_head(response);
  }
  return true;
}

bool OriginCall::deliver_body() {
  if (link_->parser.is_done()) {
    const bool wants_the_rest = is_uploading() && link_->response.status < 300 && link_->response.keep_alive &&
                                !input_ended_cleanly_ && link_->stream->input().empty();
    if (!wants_the_rest) {
      finish();
      return true;
    }
    if (!std::exchange(ended_early_, true)) handler_->on_early_end(link_->parser.trailers());
    return false;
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
  const bool is_clean = link->response.keep_alive && request_ended_ && half_close_ != HalfClose::passed_on &&
                        !input_ended_cleanly_ && link->stream->input().empty() && link->stream->unsent() == 0;
  if (is_clean) pool_->give_back(std::move(link), login_.get(), steady_now());
  handler_->on_end(trailers);
}

void OriginCall::fail(OriginFailure failure) {
  const bool is_the_hosts =
      link_ && !checked_ && failure != OriginFailure::overloaded && half_close_ == HalfClose::none;
  if (is_the_hosts) link_->host->health->note_failure();
  link_.reset();
  leave_queue();
  hold_slot(false);
  handler_->on_failure(failure);
}

}  // namespace bloomgate::http
