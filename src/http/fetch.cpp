#include "http/fetch.hpp"

#include <utility>

namespace bloomgate::http {

Fetch::Fetch(OriginPool& pool, std::size_t limit, std::function<void(Fetched)> done,
             std::function<bool(const Response&)> wants_body)
    : call_(std::make_unique<OriginCall>(pool, static_cast<OriginCall::Handler&>(*this))),
      limit_(limit),
      done_(std::move(done)),
      wants_body_(std::move(wants_body)) {}

void Fetch::on_head(const Response& response) {
  result_.response = response;
  const std::uint64_t length = status_has_body(response.status) ? response.content_length.value_or(0) : 0;
  if (length > limit_ || (wants_body_ && !wants_body_(response))) return stop_early();
  if (!result_.charge.try_raise_to(length)) return stop_early();
  result_.body.reserve(length);
}

void Fetch::on_body(std::string_view part) {
  result_.body += part;
  if (result_.body.size() > limit_ || !result_.charge.try_raise_to(result_.body.size())) stop_early();
}

void Fetch::on_waiting() {
  constexpr Duration kTimeout = 1s;
  if (timer_ || result_.response.status == 0 || result_.response.content_length) return;
  timer_.emplace(call_->loop(), [this] { stop_early(); }).expire_after(kTimeout);
}

void Fetch::on_end(std::string_view /*trailers*/) {
  finish();
}

void Fetch::on_failure(OriginFailure failure) {
  result_.failure = failure;
  finish();
}

void Fetch::stop_early() {
  call_->pause();
  result_.rest = std::move(call_);
  finish();
}

void Fetch::finish() {
  timer_.reset();
  std::exchange(done_, nullptr)(std::move(result_));
}

}  // namespace bloomgate::http
