#pragma once

#include "cache/response.hpp"
#include "gateway/request/request_driver.hpp"
#include "gateway/upstream/fills.hpp"
#include "http/fetch.hpp"

namespace bloomgate::gateway {

// A request on a route that enforces: it takes every step, and answers the client. It goes on if the client leaves,
// since others may have joined its fill.
class EnforcedRequest final : RequestDriver {
 public:
  explicit EnforcedRequest(Worker& worker) : RequestDriver(worker) {}

  enum class Sender { client, gateway };

  void start(http::Exchange& exchange, const Match& match, Sender sender = Sender::client);

 private:
  // enforced_request.cpp: the answers.
  Progress act(const Decision& decision) override;
  void answer(const Decision& decision) override;
  void send_not_found(const Decision& decision);
  Progress send_entry(const Decision& decision);
  Progress send_compressed(const Decision& decision);
  void send_as(const cache::EntryPtr& entry, Outcome outcome);
  void forward(const Decision& decision);
  void send_error(const Decision& decision);
  void release();

  // fill.cpp: fetching and storing what the cache does not hold.
  Progress join_fill();
  void on_joined(const FillResult& result);
  void store_absence();
  void store_row();
  void note_existence();
  Progress ask_origin(const cache::EntryPtr* old);
  void on_fetched(http::Fetched fetched);
  void store_answer();
  void note_uncacheable();
  void finish_fill(FillResult result);
  bool has_settled() { return route_->has_settled(key_, stamp_.read_set, fill_began_); }
  cache::Fill describe_fill(const http::Response& response) const;

  http::Exchange* exchange_ = nullptr;
  Duration retry_after_{};  // if the client is over its rate limit
  FillPermit permit_;
  bool is_fill_stored_ = false;  // of its own fill, or of the one that it joined last
  cache::EntryPtr joined_entry_;
  cache::EntryPtr revalidated_;
  std::unique_ptr<http::Fetch> fetch_;
  std::optional<http::Fetched> fetched_;
};

}  // namespace bloomgate::gateway
