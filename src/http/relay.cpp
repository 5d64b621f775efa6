#include "http/relay.hpp"

#include "http/forwarding.hpp"

namespace bloomgate::http {
namespace {

std::string& client_head_of(const Response& response) {
  thread_local std::string head;
  head.clear();
  append_head_for_client(head, response);
  return head;
}

// Null for a client that has never logged in on this connection.
std::shared_ptr<Login> login_of(Exchange& exchange) {
  std::shared_ptr<Login>* const kept = exchange.login();
  const Fields& fields = exchange.request().fields;
  if (kept == nullptr) return nullptr;
  if (*kept && (*kept)->forwarded_for == fields.joined("X-Forwarded-For")) return *kept;
  if (!starts_login(fields)) return nullptr;
  *kept = std::make_shared<Login>();
  (*kept)->forwarded_for = fields.joined("X-Forwarded-For");
  return *kept;
}

}  // namespace

FailureAnswer describe(OriginFailure failure) {
  switch (failure) {
    case OriginFailure::overloaded:
      return {503, "too many requests are waiting", "Retry-After: 1\r\n"};
    case OriginFailure::unreachable:
      return {502, "the server cannot be reached"};
    case OriginFailure::timed_out:
      return {504, "the server did not answer in time"};
    case OriginFailure::broken:
      break;
  }
  return {502, "the server's answer was malformed or cut off"};
}

void Relay::start(std::unique_ptr<Relay> relay, OriginPool& pool, std::string head) {
  Relay& self = *relay.release();
  const Request& request = self.exchange_.request();
  self.call_ = std::make_unique<OriginCall>(pool, static_cast<OriginCall::Handler&>(self));
  self.call_->set_login(login_of(self.exchange_));
  self.exchange_.observe(self);
  self.call_->start(std::move(head), {request.is_head(), request.is_idempotent(), request.content_length.value_or(0),
                                      request.chunked, request.wants_upgrade});
}

void Relay::take_over(std::unique_ptr<Relay> relay, Fetched fetched) {
  Relay& self = *relay.release();
  if (fetched.failure) return self.on_failure(*fetched.failure);
  if (!fetched.rest) fetched.response.content_length = fetched.body.size();
  self.on_head(fetched.response);
  // It stays counted until the client has taken it.
  const auto kept =
      std::make_shared<std::pair<std::string, body_memory::Charge>>(std::move(fetched.body), std::move(fetched.charge));
  self.inspect_body(kept->first);
  self.exchange_.write(kept->first, {kept});
  if (!fetched.rest) return self.on_end({});
  self.call_ = std::move(fetched.rest);
  self.call_->set_handler(self);
  self.exchange_.observe(self);
  self.exchange_.flush();
  if (!self.exchange_.is_congested()) self.call_->resume();
}

void Relay::on_request_body(std::string_view part) {
  call_->write_body(part);
  if (call_->is_congested()) exchange_.pause_request_body();
}

void Relay::on_request_end(std::string_view trailers) {
  call_->end_body(trailers);
}

void Relay::on_origin_drained() {
  exchange_.resume_request_body();
}

void Relay::on_client_drained() {
  call_->resume();
}

// The origin then does what it would have done with the client itself: answer, or give up.
void Relay::on_client_half_closed() {
  call_->half_close();
}

void Relay::on_exchange_lost() {
  delete this;
}

void Relay::on_interim(const Response& response) {
  exchange_.send_interim(response.status, {client_head_of(response)});
}

void Relay::on_head(const Response& response) {
  std::string& head = client_head_of(response);
  inspect_head(response, head);
  begun_ = true;
  exchange_.begin(response.status, {head}, response.content_length);
}

void Relay::on_body(std::string_view part) {
  inspect_body(part);
  exchange_.write(part);
}

void Relay::on_waiting() {
  exchange_.flush();
  if (exchange_.is_congested()) call_->pause();
}

void Relay::on_early_end(std::string_view trailers) {
  exchange_.end_body(trailers);
}

void Relay::on_end(std::string_view trailers) {
  const std::unique_ptr<Relay> self(this);
  inspect_end();
  exchange_.end(trailers);
}

void Relay::on_failure(OriginFailure failure) {
  const std::unique_ptr<Relay> self(this);
  begun_ ? exchange_.abort() : answer_failure(failure);
}

void Relay::on_upgrade(const Response& response, std::unique_ptr<net::Stream> stream) {
  const std::unique_ptr<Relay> self(this);
  std::string& head = client_head_of(response);
  append_field(head, "Upgrade", response.fields.joined("Upgrade"));
  exchange_.tunnel({head}, std::move(stream));
}

}  // namespace bloomgate::http
