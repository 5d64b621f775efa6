#pragma once

#include "cache/response.hpp"
#include "cache/send.hpp"
#include "gateway/upstream/forward.hpp"

namespace bloomgate::gateway {

// The life of a GET or HEAD on an enforcing route, as steps in the order below. Each step answers, or leads to a later
// one. It goes on if the client leaves, since others may have joined its fill.
class Visit final : keyset::Fence::Waiter {
 public:
  explicit Visit(Worker& worker) : worker_(worker) {}

  void start(http::Exchange& exchange, const Match& match);

 private:
  // visit.cpp: up to the cache, and the ways to answer.
  void handle_unprovable(const Match& match);
  void on_fence(bool proven) override;
  void check_memory();
  void check_redis();
  void on_redis(const cache::Found& found);
  void answer_absent(Outcome outcome);
  void answer_from(const cache::EntryPtr& entry, Outcome outcome, WallTime now);
  void answer_failure(http::OriginFailure failure);
  bool answer_stale();
  void leave_to_origin(Reason reason);
  void leave_to_narrow_lane(Reason reason);
  bool is_over_limit();
  void finish();

  // fill.cpp: what the cache does not hold.
  void fill_or_join();
  void on_joined(const Landing& landing);
  void ask_postgres();
  void on_lookup(const keyset::Lookup& lookup);
  void on_postgres_down();
  void ask_origin();
  void on_fetched(http::Fetched fetched);
  void on_not_modified(const cache::Fill& fill);
  void share(const cache::EntryPtr& entry, Outcome outcome);
  void land(Landing landing);
  bool is_known_to_exist();
  cache::Key existence_key() const;
  cache::Fill describe_fill(const http::Response& response) const;

  bool bypasses_cache() const { return inspection_.bypass != cache::Bypass::none; }
  Reason bypass_reason() const { return {cache::name_of(inspection_.bypass), inspection_.header}; }

  Worker& worker_;
  http::Exchange* exchange_ = nullptr;
  std::shared_ptr<WorkerRoute> guard_;
  std::string key_;
  std::string resource_;
  cache::Key cache_key_;
  cache::Inspection inspection_;
  cache::EntryPtr old_;  // not good enough to serve, but perhaps to revalidate or to cover an error

  struct Progress {
    bool proven = false;  // the reader reflects every commit made before the request arrived
    bool charged = false;
    bool leads = false;
    bool revalidates = false;
    int joins = 0;
    int waits_for_lesson = 0;
  } progress_;

  // Of its own lookup and fetch, all taken before they began.
  cache::Stamp stamp_;
  Instant began_;
  WallTime requested_;
  std::unique_ptr<http::Fetch> fetch_;
};

}  // namespace bloomgate::gateway
