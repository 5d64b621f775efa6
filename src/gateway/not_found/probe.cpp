#include "gateway/not_found/probe.hpp"

namespace bloomgate::gateway {

void ProbingTask::probe(const Audience& audience, const std::string& key, std::function<void(const Probed&)> done) {
  constexpr std::size_t kMaxBody = 512 * 1024;
  std::string fields = audience.fields() + "User-Agent: bloomgate-probe\r\nAccept-Encoding: identity\r\n";
  if (audience.host().empty()) http::append_field(fields, "Host", worker_.origin.default_host());
  // As if from a trusted proxy, so that what one said of the audience is passed on.
  const auto request = http::parse_request(guard_->route->request_for(key, fields));
  const auto deliver = [this, key, done = std::move(done)](http::Fetched fetched) {
    Probed probed{{key, std::move(fetched.response), std::move(fetched.body)}, fetched.is_whole()};
    if (fetched.failure) probed.response.status = 0;
    worker_.loop.post([done, probed = std::move(probed)] { done(probed); });
  };
  if (!request) return deliver({.failure = http::OriginFailure::broken});
  guard_->count(Event::probe);
  fetch_ = std::make_unique<http::Fetch>(worker_.origin, kMaxBody, deliver);
  fetch_->start(http::head_for_origin(*request, "GET", request->fields, {"127.0.0.1", audience.is_secure(), true}, {}));
}

}  // namespace bloomgate::gateway
