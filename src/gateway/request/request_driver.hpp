#pragma once

#include <string>

#include "cache/store.hpp"
#include "gateway/request/decision.hpp"
#include "gateway/routing/router.hpp"
#include "gateway/worker.hpp"
#include "keyset/fence/fence.hpp"

namespace bloomgate::gateway {

// Asks decide() what comes next and does it, until there is an answer. The steps that only look are done here, so they
// are the same for a request that is enforced, observed or explained. A driver may be reused for another request.
class RequestDriver : keyset::Fence::Waiter {
 public:
  RequestDriver(const RequestDriver&) = delete;
  RequestDriver& operator=(const RequestDriver&) = delete;

 protected:
  // Whether a step's facts are known when it returns.
  enum class Progress { done, waiting };

  explicit RequestDriver(Worker& worker) : worker_(worker) {}
  ~RequestDriver() = default;

  // `request` and `peer` must last until end().
  void begin(const Match& match, const http::Request& request, const http::Peer& peer, Instant arrival);
  void run();
  void end();

  // Wraps the callback of a step that waits, and goes on after it. It does nothing once the request has ended, even if
  // the driver has been reused.
  template <class Callback>
  auto then(Callback callback) {
    return [this, number = request_number_, callback](auto&&... results) {
      if (number != request_number_) return;
      callback(std::forward<decltype(results)>(results)...);
      now_ = time();
      run();
    };
  }

  // The same for a callback that comes on any thread.
  template <class Callback>
  auto then_on_loop(Callback callback) {
    return [&loop = worker_.loop, resume = then(callback)](const auto&... results) {
      loop.post([resume, results...] { resume(results...); });
    };
  }

  // For the steps that change something or reach the origin.
  virtual Progress act(const Decision& decision) = 0;
  // The driver may be gone afterwards.
  virtual void answer(const Decision& decision) = 0;
  virtual WallTime time() const { return wall_now(); }
  virtual bool needs_fence() { return worker_.needs_fence(*route_, arrival_); }
  virtual void count(Event event) { route_->count(event); }

  void begin_fill();
  cache::EntryPtr uncacheable_marker() const;
  void note_storable(cache::EntryPtr entry, bool has_lifetime);
  Progress probe_as_stranger();
  Progress learn_not_found();
  // For send_not_found.
  const NotFound& not_found() const;
  Candidate judge(const cache::EntryPtr& entry);
  cache::Key existence_key() const { return {resource_, resource_.size()}; }
  const http::Sender& sender();
  // Says which header made the request bypass the cache, if that is the reason.
  Cause cause_of(const Decision& decision) const;

  Worker& worker_;
  std::shared_ptr<WorkerRoute> route_;
  const http::Request* request_ = nullptr;
  const http::Peer* peer_ = nullptr;
  Instant arrival_;
  WallTime now_;
  Facts facts_;
  bool sends_probes_ = true;

  std::string key_;
  std::string written_key_;  // as the request has it, which a 404 may echo
  std::string resource_;
  cache::Key cache_key_;
  ClientProfile profile_;  // set by recall_not_found
  std::string row_json_;

  // Of the request's own fill, all taken before it began.
  cache::Stamp stamp_;
  Instant fill_began_;
  WallTime requested_;
  cache::EntryPtr filled_;

 private:
  Progress take(const Decision& decision);
  Progress wait_at_fence();
  void on_fence(bool proven) override;
  void ask_last_filter();
  void name_entry(bool by_request);
  void read_memory();
  void read_null_entries();
  Progress read_redis();
  void on_redis(const cache::Found& found);
  void recall_row(const cache::EntryPtr* old);
  Progress ask_postgres();
  void recall_not_found();

  std::uint64_t request_number_ = 0;
  std::uint64_t request_at_fence_ = 0;
  int fence_waits_ = 0;  // more than one only if an earlier request ended while it waited
  std::optional<http::Sender> sender_;
  const NotFound* not_found_ = nullptr;  // until the loop turns
  cache::EntryPtr memory_entry_;
  cache::EntryPtr redis_entry_;
};

}  // namespace bloomgate::gateway
