#pragma once

#include "gateway/worker.hpp"
#include "http/relay.hpp"

// The ways in which a request goes to the origin.
namespace bloomgate::gateway {

// Why a guarded request is forwarded uncached.
struct Reason {
  std::string_view name;  // a literal
  std::string_view header = {};
};

// A relay that counts its outcome, and says in Cache-Status what the gateway did.
class LabelledRelay : public http::Relay {
 public:
  // `cache_status` is the field's parameters; if empty, there is no field.
  LabelledRelay(Worker& worker, http::Exchange& exchange, WorkerRoute* guard, Outcome outcome,
                std::string cache_status = {});

  // Sends the request as it came.
  static void forward(std::unique_ptr<LabelledRelay> relay);

 protected:
  void inspect_head(const http::Response& response, std::string& head) override;
  void answer_failure(http::OriginFailure failure) override;

  Worker& worker_;
  std::shared_ptr<WorkerRoute> guard_;

 private:
  std::string cache_status_;
};

// For requests that no route guards. After a write succeeds, what it names is no longer served from the cache.
void proxy(Worker& worker, http::Exchange& exchange, WorkerRoute* guard);

void bypass(Worker& worker, http::Exchange& exchange, WorkerRoute& guard, Reason reason);
void take_narrow_lane(Worker& worker, http::Exchange& exchange, WorkerRoute& guard, Reason reason);

// 502, 503 or 504.
void reply_failure(http::Exchange& exchange, WorkerRoute* guard, http::OriginFailure failure);

}  // namespace bloomgate::gateway
