#pragma once

#include <utility>

#include "http/exchange.hpp"

namespace bloomgate::http {

// An exchange with no client: the answer goes nowhere. One that is streamed is lost when this is destroyed.
class UnattendedExchange : public Exchange {
 public:
  // `on_answer` is called once, from inside the call that begins the answer.
  UnattendedExchange(Request request, Peer peer, std::function<void()> on_answer = {})
      : request_(std::move(request)), peer_(std::move(peer)), on_answer_(std::move(on_answer)) {}

  virtual ~UnattendedExchange() {
    if (observer_ != nullptr) observer_->on_exchange_lost();
  }
  UnattendedExchange(const UnattendedExchange&) = delete;
  UnattendedExchange& operator=(const UnattendedExchange&) = delete;

  const Request& request() const override { return request_; }
  const Peer& peer() const override { return peer_; }
  Instant arrival() const override { return arrival_; }
  void set_label(void* /*context*/, int /*outcome*/) override {}
  void reply(int /*status*/, HeadParts /*head*/, std::string_view /*body*/, net::Owner /*owner*/) override { abort(); }
  void observe(Observer& observer) override { observer_ = &observer; }
  void stop_observing() override { observer_ = nullptr; }
  void pause_request_body() override {}
  void resume_request_body() override {}
  void send_interim(int /*status*/, HeadParts /*head*/) override {}
  void begin(int /*status*/, HeadParts /*head*/, std::optional<std::uint64_t> /*length*/) override { announce(); }
  void write(std::string_view /*part*/, net::Owner /*owner*/) override {}
  void flush() override {}
  bool is_congested() const override { return true; }
  void end_body(std::string_view /*trailers*/) override {}
  void end(std::string_view /*trailers*/) override { abort(); }
  void tunnel(HeadParts /*head*/, std::unique_ptr<net::Stream> /*origin*/) override { abort(); }
  void abort() override {
    stop_observing();
    announce();
  }

 private:
  void announce() {
    if (on_answer_) std::exchange(on_answer_, nullptr)();
  }

  const Request request_;
  const Peer peer_;
  const Instant arrival_ = steady_now();
  std::function<void()> on_answer_;
  Observer* observer_ = nullptr;
};

}  // namespace bloomgate::http
