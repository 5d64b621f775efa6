#include "postgres/lookup_pool.hpp"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <list>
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
// Catches the schema changes that do not make the old SQL fail. It is longer where making the query takes long.
constexpr Duration kQueryLifetime = 5s;
constexpr int kLifetimePerMaking = 20;
// A query that waits for one table holds a connection that other routes need, and locks that a migration may need.
// So it soon gives up, and its spec's lookups wait in the queue for another try.
constexpr std::chrono::milliseconds kLockTimeout = 5ms;
constexpr std::chrono::milliseconds kListingLockTimeout = 900ms;  // it is rare, and is not tried again
constexpr Duration kPauseAfterLock = 50ms;
constexpr std::string_view kLockNotAvailable = "55P03";

struct Lookup {
  std::string key;
  ExecutorPointer executor;
  LookupPool::Done done;
  Instant deadline;
};

// Lookups of one spec that will share a query, or else a listing.
struct Batch {
  SpecPointer spec;
  std::vector<Lookup> requests;
  std::function<void(Connection&)> listing;
  bool is_retry = false;  // then it no longer counts as queued
};

// One task for each executor.
void deliver(std::span<Lookup> requests, std::vector<LookupResult> results) {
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

void fail(std::span<Lookup> requests, Status status, const std::string& reason) {
  deliver(requests, std::vector<LookupResult>(requests.size(), {status, reason}));
}

// A connection, and the queries made for it.
class Worker {
 public:
  explicit Worker(const LookupPool::Options& options)
      : connection_(options.connection_string), timeout_(options.timeout) {}

  // Leaves in the batch the lookups that a locked table kept from being answered.
  void serve(Batch& batch) {
    connection_.renew_deadline_by(0s);
    connection_.set_lock_timeout(batch.listing ? kListingLockTimeout : kLockTimeout);
    if (batch.listing) return batch.listing(connection_);
    // The oldest sets the batch's deadline, so those with little time left would take the others down.
    const Instant soonest = steady_now() + timeout_ / 4;
    const auto timely = std::ranges::find_if(batch.requests, [&](const Lookup& r) { return r.deadline >= soonest; });
    fail({batch.requests.begin(), timely}, Status::failed, "the lookup waited too long for a PostgreSQL connection");
    std::vector<Lookup> requests = std::exchange(batch.requests, {});
    requests.erase(requests.begin(), timely);
    if (requests.empty()) return;

    std::vector<std::string_view> keys;
    keys.reserve(requests.size());
    for (const Lookup& request : requests) keys.emplace_back(request.key);
    connection_.set_deadline(requests.front().deadline);
    std::vector<LookupResult> results;
    try {
      results = look_up(batch.spec, keys);
    } catch (const std::exception& error) {
      const auto* setback = dynamic_cast<const Setback*>(&error);
      if (setback != nullptr && setback->sqlstate == kLockNotAvailable) return requests.swap(batch.requests);
      results.assign(keys.size(), {Status::failed, error.what()});
    }
    deliver(requests, std::move(results));
  }

  void interrupt() { connection_.interrupt(); }

 private:
  struct Prepared {
    LookupQuery query;
    Instant expiry;
    std::uint64_t session;
  };

  std::vector<LookupResult> look_up(const SpecPointer& spec, std::span<const std::string_view> keys) {
    const Instant now = steady_now();
    std::erase_if(queries_, [&](const auto& entry) { return entry.second.expiry <= now; });
    if (const auto known = queries_.find(spec); known != queries_.end()) {
      try {
        auto results = known->second.query.run(connection_, keys);
        // Another session may lead to a server that is not the primary, which making the query finds out.
        if (connection_.session() == known->second.session) return results;
      } catch (const SetupError&) {  // NOLINT(bugprone-empty-catch): it is made again below
      }
      queries_.erase(known);
    }
    // That takes many round trips, which a distant server cannot answer within one timeout.
    connection_.renew_deadline_by(timeout_);
    const Instant began = steady_now();
    LookupQuery query(connection_, *spec);
    const Instant expiry = began + std::max(kQueryLifetime, kLifetimePerMaking * (steady_now() - began));
    const auto made = queries_.emplace(spec, Prepared{std::move(query), expiry, connection_.session()}).first;
    return made->second.query.run(connection_, keys);
  }

  Connection connection_;
  Duration timeout_;
  std::map<SpecPointer, Prepared> queries_;
};

}  // namespace

// Batches are served oldest first, apart from those that a lock holds up.
struct LookupPool::Impl {
  Options options;
  std::mutex mutex;
  std::condition_variable wake;
  std::list<Batch> queue;
  std::map<const LookupSpec*, Batch*> filling;  // each spec's newest batch in the queue
  std::map<const LookupSpec*, Instant> locked;  // when each may be tried again; never, while it is being tried
  std::size_t queued = 0;
  bool stopping = false;
  Instant pause_until;
  Instant next_look = Instant::max();  // one thread waits for this, the others for work
  std::deque<Worker> workers;
  std::vector<std::thread> threads;

  // Only the newest batch is still filling, so only that is worth holding back.
  Instant due_at(const Batch& batch) const {
    if (stopping) return Instant::min();
    if (const auto lock = locked.find(batch.spec.get()); lock != locked.end()) return lock->second;
    return &batch == &queue.back() ? pause_until : Instant::min();
  }

  // Nothing once the pool is stopping and the queue is empty.
  std::optional<Batch> take() {
    std::unique_lock lock(mutex);
    while (!stopping || !queue.empty()) {
      const auto next = std::ranges::min_element(queue, {}, [this](const Batch& batch) { return due_at(batch); });
      const Instant due = next == queue.end() ? Instant::max() : due_at(*next);
      if (due <= steady_now()) return remove(next);
      if (due >= next_look) {
        wake.wait(lock);
        continue;
      }
      next_look = due;
      wake.wait_until(lock, due);
      if (next_look == due) next_look = Instant::max();
    }
    return std::nullopt;
  }

  Batch remove(std::list<Batch>::iterator place) {
    const auto newest = filling.find(place->spec.get());
    if (newest != filling.end() && newest->second == &*place) filling.erase(newest);
    if (const auto lock = locked.find(place->spec.get()); lock != locked.end()) lock->second = Instant::max();
    Batch batch = std::move(*place);
    queue.erase(place);
    if (!queue.empty()) wake.notify_one();
    if (!batch.is_retry) queued -= batch.requests.size();
    const auto sharers = static_cast<int>(batch.requests.size()) - 1;
    pause_until = steady_now() + std::min(sharers * kPausePerSharer, kLongestPause);
    return batch;
  }

  // Takes back what the worker left in the batch.
  void finish(Batch batch) {
    const std::lock_guard lock(mutex);
    if (batch.requests.empty()) {
      if (locked.erase(batch.spec.get()) > 0) wake.notify_all();
      return;
    }
    locked[batch.spec.get()] = steady_now() + kPauseAfterLock;
    batch.is_retry = true;
    queue.push_front(std::move(batch));
  }

  // Takes the request unless the queue is full.
  bool enqueue(SpecPointer spec, Lookup& request) {
    std::unique_lock lock(mutex);
    // Those that a lock holds up must leave room for the others.
    if (queued * (locked.contains(spec.get()) ? 2 : 1) >= options.max_queued) return false;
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
      while (auto batch = impl->take()) {
        worker->serve(*batch);
        impl->finish(std::move(*batch));
      }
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
  Lookup request{std::move(key), std::move(executor), std::move(done)};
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
