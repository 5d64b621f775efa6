#pragma once

#include "gateway/request/request_driver.hpp"

namespace bloomgate::gateway {

// Finds out what an enforcing route would do with a request, up to where it would fetch the answer.
// It stores nothing, joins no fill and charges no client.
class DryRun : public Task, protected RequestDriver {
 public:
  DryRun(Worker& worker, const Match& match, http::Request request, http::Peer peer);

  void start() override { run(); }

 protected:
  Progress act(const Decision& decision) override;

  // The step is an answer; or else ask_origin, store_row or, without probes, learn_not_found.
  virtual void conclude(const Decision& decision) = 0;

 private:
  void answer(const Decision& decision) final;

  const http::Request kept_request_;
  const http::Peer kept_peer_;
};

}  // namespace bloomgate::gateway
