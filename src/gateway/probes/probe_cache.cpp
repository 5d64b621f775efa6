#include "gateway/probes/probe_cache.hpp"

#include <utility>

namespace bloomgate::gateway {
namespace {

constexpr std::size_t kMaxRunning = 32;
constexpr std::size_t kMaxNameBytes = 1024;
constexpr std::size_t kMaxBytes = std::size_t{8} << 20;
constexpr Duration kUnusedFor = 1min;

// Makes room for one more by dropping the one unused for longest. False if all are in use.
bool make_room(ProbeCache::Records& records, Instant now) {
  std::size_t bytes = 0;
  for (const auto& [name, record] : records) bytes += record->answer ? record->answer->size() : 0;
  if (records.size() < ProbeCache::kMaxNames && bytes < kMaxBytes) return true;
  const auto oldest =
      std::ranges::min_element(records, {}, [](const auto& entry) { return entry.second->last_used.load(); });
  if (now - oldest->second->last_used.load() < kUnusedFor) return false;
  records.erase(oldest);
  return true;
}

}  // namespace

// Records are shared between threads, so they are written to rarely.
bool ProbeCache::Record::use_and_check_if_due(Instant now) const {
  if (now - last_used.load(std::memory_order_relaxed) > 1s) last_used = now;
  Instant due = review_at.load(std::memory_order_relaxed);
  return now >= due && review_at.compare_exchange_strong(due, now + kRetryAfter);
}

const ProbeCache::Record* ProbeCache::Records::get(std::string_view name) const {
  const auto found = find(name);
  return found == end() ? nullptr : found->second.get();
}

ProbeCache::Turn ProbeCache::ask_to_probe(std::string_view name, Instant now, std::function<void()> wake) {
  if (name.size() > kMaxNameBytes) return Turn::refused;
  const std::lock_guard lock(mutex_);
  auto running = running_.find(name);
  const bool is_new = running == running_.end();
  if (is_new) {
    // A review needs no budget: it was paid for once, and strangers must not be able to put it off. A name that comes
    // again has a budget apart, since real clients repeat theirs and a flood of random ones does not.
    const bool is_review = records_.get()->contains(name);
    const bool is_repeated = turned_away_.contains(name, now);
    const bool has_room = running_.size() < (is_repeated ? 2 : 1) * kMaxRunning;
    if (!is_review && !(has_room && (is_repeated ? repeated_budget_ : new_budget_).try_take(rate_, now))) {
      turned_away_.add(name, now);
      return Turn::refused;
    }
    running = running_.emplace(name, Running{}).first;
  }
  if (running->second.is_slow) return Turn::refused;
  if (wake) running->second.waiting.push_back(std::move(wake));
  return is_new ? Turn::lead : Turn::wait;
}

void ProbeCache::stop_waiting(std::string_view name) {
  const std::lock_guard lock(mutex_);
  Running& running = running_.find(name)->second;
  running.is_slow = true;
  for (const auto& wake : std::exchange(running.waiting, {})) wake();
}

void ProbeCache::finish(std::string_view name) {
  const std::lock_guard lock(mutex_);
  const auto running = running_.extract(running_.find(name));
  for (const auto& wake : running.mapped().waiting) wake();
}

void ProbeCache::record(std::string_view name, ProbeFinding finding, Duration lifetime, Instant now) {
  const std::lock_guard lock(mutex_);
  auto records = std::make_shared<Records>(*records_.get());
  if (!records->contains(name) && !make_room(*records, now)) return;
  (*records)[std::string(name)].reset(new Record{std::move(finding), now + lifetime, now});
  records_.set(std::move(records));
}

void ProbeCache::forget_all_starting_with(std::string_view prefix) {
  const std::lock_guard lock(mutex_);
  auto records = std::make_shared<Records>(*records_.get());
  if (std::erase_if(*records, [prefix](const auto& entry) { return entry.first.starts_with(prefix); }) > 0) {
    records_.set(std::move(records));
  }
}

}  // namespace bloomgate::gateway
