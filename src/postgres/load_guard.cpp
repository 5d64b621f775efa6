#include "postgres/load_guard.hpp"

#include <fmt/core.h>

namespace bloomgate::postgres {

LoadGuard::LoadGuard(Connection& load, Connection& watcher, Duration silence_timeout)
    : load_(load),
      watcher_(watcher),
      silence_timeout_(silence_timeout),
      backend_pid_(load.run("SELECT pg_backend_pid()").value()),
      thread_([this] { watch(); }) {}

LoadGuard::~LoadGuard() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

void LoadGuard::throw_if_ended() {
  const std::lock_guard lock(mutex_);
  if (reason_) std::rethrow_exception(reason_);
}

void LoadGuard::watch() {
  // The lock is held while looking, so a load that the look ends finds the reason set.
  std::unique_lock lock(mutex_);
  while (!wake_.wait_for(lock, 100ms, [&] { return stopping_; })) {
    try {
      look();
    } catch (const std::exception&) {
      reason_ = std::current_exception();
      load_.interrupt();
      return;
    }
  }
}

void LoadGuard::look() {
  watcher_.set_deadline(steady_now() + silence_timeout_);
  // A cancel would not reach a backend that is idle or blocked in sending.
  const Result seen = watcher_.run(fmt::format(
      R"(SELECT CASE WHEN EXISTS (SELECT FROM pg_locks WHERE NOT granted AND locktype = 'relation'
                                  AND {0} = ANY (pg_blocking_pids(pid)))
                THEN pg_terminate_backend({0}) END,
                EXISTS (SELECT FROM pg_stat_get_activity({0}) WHERE state NOT LIKE 'idle%'
                        AND wait_event_type IS DISTINCT FROM 'Client'
                        AND coalesce(query_start, now()) > now() - interval '1 hour'))",
      backend_pid_));
  const auto& [ended, working] = std::tie(seen.rows[0][0], seen.rows[0][1]);
  if (!ended.empty()) throw GaveWay("the load gave way to a statement that was waiting to lock the table");
  if (working == "t") load_.set_deadline(steady_now() + silence_timeout_);
}

}  // namespace bloomgate::postgres
