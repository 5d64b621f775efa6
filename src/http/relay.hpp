#pragma once

#include "http/exchange.hpp"
#include "http/fetch.hpp"

namespace bloomgate::http {

struct FailureAnswer {
  int status;
  std::string_view message;
  std::string_view fields;
};
FailureAnswer describe(OriginFailure failure);

// Streams a request to the origin and its answer back, with back-pressure both ways. It deletes itself at the end.
// Subclasses watch the answer pass.
class Relay : Exchange::Observer, OriginCall::Handler {
 public:
  explicit Relay(Exchange& exchange) : exchange_(exchange) {}
  virtual ~Relay() = default;
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;

  static void start(std::unique_ptr<Relay> relay, OriginPool& pool, std::string head);

  // Passes on an answer that a Fetch has read, in whole or in part.
  static void take_over(std::unique_ptr<Relay> relay, Fetched fetched);

 protected:
  // May append fields to `head`.
  virtual void inspect_head(const Response& /*response*/, std::string& /*head*/) {}
  virtual void inspect_body(std::string_view /*part*/) {}
  virtual void inspect_end() {}
  // Nothing has been sent yet. Must answer.
  virtual void answer_failure(OriginFailure failure) = 0;

  Exchange& exchange_;

 private:
  void on_request_body(std::string_view part) override;
  void on_request_end(std::string_view trailers) override;
  void on_client_drained() override;
  void on_client_half_closed() override;
  void on_exchange_lost() override;

  void on_interim(const Response& response) override;
  void on_head(const Response& response) override;
  void on_body(std::string_view part) override;
  void on_waiting() override;
  void on_origin_drained() override;
  void on_early_end(std::string_view trailers) override;
  void on_end(std::string_view trailers) override;
  void on_failure(OriginFailure failure) override;
  void on_upgrade(const Response& response, std::unique_ptr<net::Stream> stream) override;

  std::unique_ptr<OriginCall> call_;
  bool begun_ = false;
};

}  // namespace bloomgate::http
