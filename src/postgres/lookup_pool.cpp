#include "postgres/lookup_pool.hpp"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "postgres/lookup_query.hpp"

namespace bloomgate::postgres {
namespace {

using Status = LookupResult::Status;
using SpecPointer = std::shared_ptr<const LookupSpec>;
using ExecutorPointer = std::shared_ptr<const LookupPool::Executor>;

constexpr std::size_t kMaxBatch = 1000;
constexpr std::size_t kMaxBatchWithQuery = 128;  // each brings a body
// A query costs PostgreSQL far more than a key does. After one that was shared, more lookups are likely on their way,
// so the next waits a moment for them.
constexpr Duration kPausePerSharer = 150us;
constexpr Duration kLongestPause = 2ms;
// Catches the schema changes that do not make the old SQL fail.
constexpr Duration kQueryLifetime = 5s;

struct Request {
  std::string key;
  ExecutorPointer executor;
  LookupPool::Done done;
  Instant deadline;
};

// Lookups of one spec that will share a query, or else a listing.
struct Batch {
  SpecPointer spec;
  std::vector<Request> requests;
  std::function<void(Connection&)> listing;
};

// One task for each executor.
void deliver(std::span<Request> requests, std::vector<LookupResult> results) {
  std::map<ExecutorPointer, std::vector<std::pair<LookupPool::Done, LookupResult>>> groups;
  for (std::size_t i = 0; i < requests.size(); ++i) {
    groups[requests[i].executor].emplace_back(std::move(requests[i].done), std::move(results[i]));
  }
  for (auto& [executor, group] : groups) {
    (*executor)([answers = std::move(group)]() mutable {
      for (auto& [done, result] : answers) done(std::move(result));
    });
  }
}

void fail(std::span<Request> requests, Status status, const std::string& reason) {
  deliver(requests, std::vector<LookupResult>(requests.size(), {status, reason}));
}

// A connection, and the queries made for it.
class Worker {
 public:
  explicit Worker(const LookupPool::Options& options)
      : connection_(options.connection_string), timeout_(options.timeout) {}

  void serve(Batch& batch) {
    if (batch.listing) return batch.listing(connection_);
    // The oldest sets the batch's deadline, so those with little time left would take the others down.
    const Instant soonest = steady_now() + timeout_ / 4;
    const auto timely = std::ranges::find_if(batch.requests, [&](const Request& r) { return r.deadline >= soonest; });
    fail({batch.requests.begin(), timely}, Status::failed, "the lookup waited too long for a PostgreSQL connection");
    const std::span<Request> requests(timely, batch.requests.end());
    if (requests.empty()) return;

    std::vector<std::string_view> keys;
    keys.reserve(requests.size());
    for (const Request& request : requests) keys.emplace_back(request.key);
    connection_.set_deadline(requests.front().deadline);
    std::vector<LookupResult> results;
    try {
      results = look_up(batch.spec, keys);
    } catch (const std::exception& error) {
      results.assign(keys.size(), {Status::failed, error.what()});
    }
    deliver(requests, std::move(results));
  }

  void interrupt() { connection_.interrupt(); }

 private:
  struct Prepared {
    LookupQuery query;
    Instant expiry;
  };

  std::vector<LookupResult> look_up(const SpecPointer& spec, std::span<const std::string_view> keys) {
    const Instant now = steady_now();
    std::erase_if(queries_, [&](const auto& entry) { return entry.second.expiry <= now; });
    if (const auto known = queries_.find(spec); known != queries_.end()) {
      try {
        return known->second.query.run(connection_, keys);
      } catch (const SetupError&) {
        queries_.erase(known);
      }
    }
    const auto made = queries_.emplace(spec, Prepared{LookupQuery(connection_, *spec), now + kQueryLifetime}).first;
    return made->second.query.run(connection_, keys);
  }

  Connection connection_;
  Duration timeout_;
  std::map<SpecPointer, Prepared> queries_;
};

}  // namespace

// Batches are served oldest first, so one that runs ends before the deadline of any that waits.
struct LookupPool::Impl {
  Options options;
  std::mutex mutex;
  std::condition_variable wake;
  std::deque<Batch> queue;
  std::map<const LookupSpec*, Batch*> filling;  // each spec's newest batch in the queue
  std::size_t queued = 0;
  bool stopping = false;
  Instant pause_until;
  bool has_timekeeper = false;  // one thread waits out the pause, the others for work
  std::deque<Worker> workers;
  std::vector<std::thread> threads;

  // Only the newest batch is still filling, so only that is worth holding back.
  bool is_due() const { return queue.size() > 1 || (!queue.empty() && steady_now() >= pause_until); }

  // Nothing once the pool is stopping and the queue is empty.
  std::optional<Batch> take() {
    std::unique_lock lock(mutex);
    while (!stopping && !is_due()) {
      if (queue.empty() || std::exchange(has_timekeeper, true)) {
        wake.wait(lock);
        continue;
      }
      wake.wait_until(lock, Instant(pause_until));
      has_timekeeper = false;
    }
    if (queue.empty()) return std::nullopt;
    if (queue.size() > 1) wake.notify_one();
    const auto newest = filling.find(queue.front().spec.get());
    if (newest != filling.end() && newest->second == &queue.front()) filling.erase(newest);
    Batch batch = std::move(queue.front());
    queue.pop_front();
    queued -= batch.requests.size();
    const auto sharers = static_cast<int>(batch.requests.size()) - 1;
    pause_until = steady_now() + std::min(sharers * kPausePerSharer, kLongestPause);
    return batch;
  }

  // Takes the request unless the queue is full.
  bool enqueue(SpecPointer spec, Request& request) {
    std::unique_lock lock(mutex);
    if (queued >= options.max_queued) return false;
    ++queued;
    request.deadline = steady_now() + options.timeout;
    Batch*& batch = filling[spec.get()];
    const bool is_new =
        batch == nullptr || batch->requests.size() >= (spec->query.empty() ? kMaxBatch : kMaxBatchWithQuery);
    if (is_new) batch = &queue.emplace_back(Batch{.spec = std::move(spec)});
    batch->requests.push_back(std::move(request));
    lock.unlock();
    if (is_new) wake.notify_one();
    return true;
  }
};

LookupPool::LookupPool(Options options) : impl_(std::make_unique<Impl>()) {
  impl_->options = std::move(options);
  for (std::size_t i = 0; i < impl_->options.connections; ++i) {
    impl_->threads.emplace_back([impl = impl_.get(), worker = &impl_->workers.emplace_back(impl_->options)] {
      while (auto batch = impl->take()) worker->serve(*batch);
    });
  }
}

LookupPool::~LookupPool() {
  for (Worker& worker : impl_->workers) worker.interrupt();
  {
    const std::lock_guard lock(impl_->mutex);
    impl_->stopping = true;
  }
  impl_->wake.notify_all();
  for (std::thread& thread : impl_->threads) thread.join();
}

void LookupPool::look_up(std::shared_ptr<const LookupSpec> spec, std::string key,
                         std::shared_ptr<const Executor> executor, Done done) {
  Request request{std::move(key), std::move(executor), std::move(done)};
  if (!impl_->enqueue(std::move(spec), request))
    fail({&request, 1}, Status::overloaded, "too many lookups are waiting");
}

void LookupPool::list_keys(std::string query, std::size_t limit, std::shared_ptr<const Executor> executor,
                           KeysDone done) {
  auto listing = [query = std::move(query), limit, executor = std::move(executor), done = std::move(done),
                  deadline = steady_now() + impl_->options.timeout](Connection& connection) mutable {
    std::vector<std::string> keys;
    std::string failure;
    try {
      connection.set_deadline(deadline);
      keys = postgres::list_keys(connection, query, limit);
    } catch (const std::exception& error) {
      failure = error.what();
    }
    (*executor)([done = std::move(done), keys = std::move(keys), failure = std::move(failure)]() mutable {
      done(std::move(keys), std::move(failure));
    });
  };
  const std::lock_guard lock(impl_->mutex);
  impl_->queue.push_back({.listing = std::move(listing)});
  impl_->wake.notify_one();
}

}  // namespace bloomgate::postgres
