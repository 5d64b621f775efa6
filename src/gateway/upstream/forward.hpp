#pragma once

#include <string>
#include <string_view>

#include "gateway/request/reason.hpp"
#include "gateway/worker.hpp"
#include "http/relay.hpp"

// The ways in which a request goes to the origin uncached, and the errors that the gateway answers with.
namespace bloomgate::gateway {

// The parameters of Cache-Status.
std::string bypass_status(Cause cause);

// A relay that counts its outcome, and says in Cache-Status what the gateway did. After a write succeeds, what it names
// is no longer served from the cache (RFC 9111 section 4.4).
class LabelledRelay : public http::Relay {
 public:
  // `cache_status` is the field's parameters; if empty, there is no field.
  LabelledRelay(Worker& worker, http::Exchange& exchange, WorkerRoute* route, Outcome outcome,
                std::string cache_status = {});

  // Sends the request as it came.
  static void forward(std::unique_ptr<LabelledRelay> relay);

 protected:
  void inspect_head(const http::Response& response, std::string& head) override;
  void answer_failure(http::OriginFailure failure) override;

  Worker& worker_;
  std::shared_ptr<WorkerRoute> route_;

 private:
  std::string cache_status_;
};

// For requests that no route guards.
void proxy(Worker& worker, http::Exchange& exchange, WorkerRoute* route);

void bypass(Worker& worker, http::Exchange& exchange, WorkerRoute& route, Cause cause);

// The same for a request that its headers keep from the cache. Its answer is compared with others for the key.
void bypass_and_compare(Worker& worker, http::Exchange& exchange, WorkerRoute& route, Cause cause, std::string key,
                        cache::Stamp stamp);

// Passes on what a fill began to fetch and cannot store.
void relay_fetched(Worker& worker, http::Exchange& exchange, WorkerRoute& route, http::Fetched fetched);

// 502, 503 or 504.
void reply_failure(http::Exchange& exchange, WorkerRoute* route, http::OriginFailure failure);

// 429.
void reply_limited(http::Exchange& exchange, WorkerRoute* route, Duration retry_after);

}  // namespace bloomgate::gateway
