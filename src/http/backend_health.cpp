#include "http/backend_health.hpp"

#include <algorithm>
#include <map>
#include <tuple>

#include "base/log.hpp"

namespace bloomgate::http {
namespace {

constexpr Duration kCheckInterval = 1s;
constexpr int kFailedChecksToEject = 2;

}  // namespace

std::vector<BackendStatus> backend_statuses(const OriginOptions& options) {
  std::vector<BackendStatus> statuses;
  const auto add = [&](const OriginOptions& upstream) {
    for (const Origin& origin : upstream.origins) {
      statuses.emplace_back(BackendHealth::of(origin, upstream)->status()).upstream = upstream.name;
    }
  };
  add(options);
  std::ranges::for_each(options.named, add);
  return statuses;
}

std::shared_ptr<BackendHealth> BackendHealth::of(const Origin& origin, const OriginOptions& options) {
  static std::mutex mutex;
  static std::map<std::tuple<std::string, std::string, std::string, std::string, bool>, std::weak_ptr<BackendHealth>>
      known;
  const std::lock_guard lock(mutex);
  std::erase_if(known, [](const auto& entry) { return entry.second.expired(); });
  auto& kept = known[{options.name, origin.url(), options.host, options.health_path, options.log_failures}];
  auto health = kept.lock();
  if (!health) kept = health = std::make_shared<BackendHealth>(origin, options);
  return health;
}

BackendHealth::BackendHealth(const Origin& origin, const OriginOptions& options)
    : url_(origin.url()), has_health_path_(!options.health_path.empty()), logs_(options.log_failures) {}

BackendStatus BackendHealth::status() const {
  const std::lock_guard lock(mutex_);
  return {{}, url_, problem_, answers(), failures_, ejections_};
}

void BackendHealth::note_answer() {
  answers_.fetch_add(1, std::memory_order_relaxed);
  if (is_ejected() && !has_health_path_) set_problem({});
}

void BackendHealth::eject(const std::string& problem) {
  set_problem(problem);
}

bool BackendHealth::claim_check(Instant now) {
  Instant due = check_after_;
  return now >= due && check_after_.compare_exchange_strong(due, now + kCheckInterval);
}

// Without a health path, a backend is checked only when it is already in doubt, so one failure settles it.
void BackendHealth::note_check(const std::string& problem) {
  if (problem.empty()) failed_checks_ = 0;
  if (problem.empty() || !has_health_path_ || ++failed_checks_ >= kFailedChecksToEject) set_problem(problem);
}

void BackendHealth::set_problem(const std::string& problem) {
  const std::lock_guard lock(mutex_);
  const bool ejects = !problem.empty();
  problem_ = problem;
  if (is_ejected_.exchange(ejects) == ejects) return;
  if (ejects) ++ejections_;
  if (!logs_) return;
  ejects ? log::warning("origin {} is {}", url_, problem) : log::info("origin {} is back", url_);
}

}  // namespace bloomgate::http
