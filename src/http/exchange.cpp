#include "http/exchange.hpp"

#include <fmt/core.h>

#include "http/date.hpp"
#include "http/login.hpp"

namespace bloomgate::http {
namespace {

// Owns itself until the body is whole or the exchange ends.
class BodyReader final : public Exchange::Observer {
 public:
  BodyReader(Exchange& exchange, std::size_t limit, std::function<void(std::string)> done)
      : exchange_(exchange), limit_(limit), done_(std::move(done)) {}

  static void refuse(Exchange& exchange, std::size_t limit) {
    reply_error(exchange, 413, fmt::format("the body is larger than {} bytes", limit));
  }

 private:
  void on_request_body(std::string_view part) override {
    body_ += part;
    if (body_.size() <= limit_) return;
    refuse(exchange_, limit_);
    delete this;
  }

  void on_request_end(std::string_view /*trailers*/) override {
    const std::unique_ptr<BodyReader> self(this);
    exchange_.stop_observing();
    done_(std::move(body_));
  }

  void on_exchange_lost() override { delete this; }

  Exchange& exchange_;
  std::size_t limit_;
  std::function<void(std::string)> done_;
  std::string body_;
};

}  // namespace

bool has_login(Exchange& exchange) {
  const std::shared_ptr<Login>* const kept = exchange.login();
  return (kept != nullptr && *kept && !(*kept)->idle.empty()) || starts_login(exchange.request().fields);
}

void reply_error(Exchange& exchange, int status, std::string_view message, std::string_view fields) {
  std::string status_line;
  append_status_line(status_line, status);
  exchange.reply(
      status,
      {status_line, date_field(wall_now()), "Content-Type: application/json\r\nCache-Control: no-store\r\n", fields},
      fmt::format("{{\"error\":\"{}\"}}\n", message));
}

void read_body(Exchange& exchange, std::size_t limit, std::function<void(std::string)> done) {
  const Request& request = exchange.request();
  if (!request.has_body()) return done({});
  if (request.content_length.value_or(0) > limit) return BodyReader::refuse(exchange, limit);
  if (request.fields.lists("Expect", "100-continue")) {
    std::string head;
    append_status_line(head, 100);
    exchange.send_interim(100, {head});
  }
  exchange.observe(*new BodyReader(exchange, limit, std::move(done)));
}

}  // namespace bloomgate::http
