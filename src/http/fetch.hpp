#pragma once

#include <functional>

#include "base/body_memory.hpp"
#include "http/origin_call.hpp"

namespace bloomgate::http {

struct Fetched {
  std::optional<OriginFailure> failure;
  Response response;
  std::string body;
  // Set if the fetch stopped early: the paused call, with the rest of the body to come.
  std::unique_ptr<OriginCall> rest;
  body_memory::Charge charge;  // for `body`

  bool is_whole() const { return !failure && !rest; }
};

// Reads an origin's answer into memory. Destroying it, which `done` may do, abandons the request.
class Fetch final : OriginCall::Handler {
 public:
  // It stops early when the body passes `limit` or the memory allowed for bodies, when `wants_body` says no, or when a
  // body of unknown length takes so long that it is evidently a stream.
  Fetch(OriginPool& pool, std::size_t limit, std::function<void(Fetched)> done,
        std::function<bool(const Response&)> wants_body = {});

  // May call `done` before it returns.
  void start(std::string head, OriginCall::Traits traits = {}) { call_->start(std::move(head), traits); }
  // For the 1xx answers that come before the final one.
  void on_each_interim(std::function<void(const Response&)> callback) { on_interim_ = std::move(callback); }
  OriginCall& call() { return *call_; }

 private:
  void on_interim(const Response& response) override {
    if (on_interim_) on_interim_(response);
  }
  void on_head(const Response& response) override;
  void on_body(std::string_view part) override;
  void on_waiting() override;
  void on_end(std::string_view trailers) override;
  void on_failure(OriginFailure failure) override;
  void stop_early();
  void finish();

  std::unique_ptr<OriginCall> call_;
  std::size_t limit_;
  std::function<void(Fetched)> done_;
  std::function<bool(const Response&)> wants_body_;
  std::function<void(const Response&)> on_interim_;
  Fetched result_;
  std::optional<net::Timer> timer_;
};

}  // namespace bloomgate::http
