#pragma once

#include "gateway/probes/probe.hpp"
#include "gateway/worker.hpp"
#include "http/fetch.hpp"

namespace bloomgate::gateway {

// A client's request, and the entry that answers it.
struct Sample {
  const http::Request& request;
  const http::Peer& peer;
  const std::string& key;
  const cache::EntryPtr& entry;
};

// A task that sends the origin requests of its own, one at a time. Each calls back later, never from inside.
class ProbingTask : public RouteTask {
 public:
  using RouteTask::RouteTask;

 protected:
  void probe(const ClientProfile& profile, const std::string& key, ProbeDone done);
  void send(std::string head, std::size_t max_body, ProbeDone done);

  // Waits long enough for a clock in the origin's answer to show another time.
  void after_clock_tick(std::function<void()> next);

  // The head that asks for the sample's entry again, without the fields that should not matter to it.
  // `purpose` goes in Bloomgate-Replay, for whoever reads the origin's log.
  std::string replay_head(const Sample& sample, std::string_view purpose, bool as_stranger) const;

 private:
  std::unique_ptr<http::Fetch> fetch_;
  std::optional<net::Timer> tick_timer_;
};

}  // namespace bloomgate::gateway
