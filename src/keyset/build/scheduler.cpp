#include "keyset/build/scheduler.hpp"

#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/log.hpp"
#include "base/random.hpp"
#include "keyset/build/nightly.hpp"
#include "keyset/task_thread.hpp"

namespace bloomgate::keyset {
namespace {

constexpr int kBuilders = 3;
constexpr int kNiceness = 10;
constexpr Duration kTick = 250ms;
constexpr Duration kFirstRetry = 100ms;
constexpr Duration kLongestUrgentRetry = 1s;
constexpr Duration kLongestRetry = 1min;
constexpr Duration kNightlyRecheck = 2s;
// Rebuilds that can wait take no more than this share of the time, however fast a table churns.
constexpr int kRestPerLoad = 10;

// In the order of Scheduler::Reason.
constexpr std::array kReasonNames{"requested", "start",   "distrust", "overflow", "expiry",
                                  "growth",    "deletes", "nightly",  "sharing"};

Duration back_off(int failures, Duration longest) {
  return std::min(kFirstRetry * (1 << std::min(failures - 1, 16)), longest);
}

}  // namespace

Scheduler::Scheduler(const RegistryOptions& options, const std::optional<redis::Options>& redis, Poller& poller)
    : context_{options, options.share_filters ? redis : std::nullopt, poller,
               [this](std::shared_ptr<Build> build) {
                 const std::lock_guard lock(mutex_);
                 builds_.push_back(std::move(build));
               }},
      spread_(std::chrono::duration_cast<Duration>(options.rebuild_spread * random_fraction())) {
  for (int i = 0; i < kBuilders; ++i) threads_.emplace_back([this] { work(); });
}

void Scheduler::stop() {
  {
    const std::lock_guard lock(mutex_);
    if (std::exchange(stopped_, true)) return;
    for (Plan& plan : plans_) plan.key_set->retired.request_stop();
  }
  wake();
  for (std::thread& thread : threads_) thread.join();
}

void Scheduler::add(std::shared_ptr<KeySet> key_set) {
  const std::lock_guard lock(mutex_);
  Plan& plan = plans_.emplace_back();
  plan.key_set = std::move(key_set);
  plan.night = next_nightly(context_.options.wall_clock(), context_.options.rebuild_at);
  plan.next_sharing = steady_now() + Builder::refresh_interval(context_.options);
  wake();
}

void Scheduler::request(const KeySet& key_set, Reported done) {
  {
    const std::lock_guard lock(mutex_);
    for (Plan& plan : plans_) {
      if (plan.key_set.get() != &key_set) continue;
      plan.requests.push_back(std::move(done));
      wake();
      return;
    }
  }
  done({.table = key_set.name(), .failure = "the key set is no longer in use", .finished_at = wall_now()});
}

void Scheduler::describe(const KeySet& key_set, WatchStatus& status) const {
  const std::lock_guard lock(mutex_);
  const auto plan = std::ranges::find(plans_, &key_set, [](const Plan& each) { return each.key_set.get(); });
  if (plan == plans_.end()) return;
  if (plan->running && plan->running != Reason::sharing) status.load = {plan->progress.loaded, plan->progress.expected};
  status.last_verification = plan->last_report;
  status.setup_fault = plan->setup_fault;
  status.builds_passed = plan->passed;
  status.builds_failed = plan->failed;
  status.next_rebuild = plan->night + spread_;
  if (const auto build = key_set.view.get()->build; build && !key_set.spec.has_feed) {
    status.next_rebuild = std::min(*status.next_rebuild, wall_now() + (expiry_of(*plan, *build) - steady_now()));
  }
}

void Scheduler::work() {
  pthread_setname_np(pthread_self(), "builder");
  setpriority(PRIO_PROCESS, gettid(), kNiceness);
  for (bool is_done = false; !is_done;) {
    log_failure_of("scheduling a load", [&] {
      work_until_stopped();
      is_done = true;
    });
    if (!is_done) std::this_thread::sleep_for(kFirstRetry);
  }
}

void Scheduler::work_until_stopped() {
  std::unique_lock lock(mutex_);
  for (tidy(lock); !stopped_; tidy(lock)) {
    const Instant now = steady_now();
    std::optional<Reason> reason;
    const auto plan =
        std::ranges::find_if(plans_, [&](const Plan& each) { return (reason = due(each, now)).has_value(); });
    if (plan == plans_.end()) {
      changed_.wait_until(lock, next_look(now));
      continue;
    }
    // To the back, so that one which is always due cannot starve the others.
    plans_.splice(plans_.end(), plans_, plan);
    run(*plan, *reason, lock);
  }
}

// Frees the filters that nobody reads any more, which takes milliseconds for a large one.
void Scheduler::tidy(std::unique_lock<std::mutex>& lock) {
  std::erase_if(plans_, [](const Plan& plan) {
    return plan.key_set->retired.stop_requested() && !plan.running && plan.requests.empty();
  });
  const auto unused =
      std::partition(builds_.begin(), builds_.end(), [](const auto& build) { return build.use_count() > 1; });
  if (unused == builds_.end()) return;
  std::vector<std::shared_ptr<Build>> doomed(unused, builds_.end());
  builds_.erase(unused, builds_.end());
  lock.unlock();
  doomed.clear();
  lock.lock();
}

std::optional<Scheduler::Reason> Scheduler::due(const Plan& plan, Instant now) const {
  if (plan.running) return std::nullopt;
  if (!plan.requests.empty()) return Reason::requested;
  const KeySetSpec& spec = plan.key_set->spec;
  if (now < plan.not_before || plan.key_set->retired.stop_requested()) return std::nullopt;
  if (spec.has_feed && !context_.poller.board()->is_up()) return std::nullopt;

  const auto view = plan.key_set->view.get();
  if (view->state == FilterState::blocked) return std::nullopt;
  if (!view->build) return Reason::start;
  Build& build = *view->build;
  if (view->state == FilterState::lagging && build.cursor.epoch != 0) return Reason::overflow;
  if (view->state != FilterState::trusted) return Reason::distrust;
  if (!spec.has_feed && now >= expiry_of(plan, build)) return Reason::expiry;

  if (now < plan.at_leisure_not_before) return std::nullopt;
  if (context_.options.wall_clock() >= plan.night + spread_) return Reason::nightly;
  if (build.is_overfull(spec.false_positive_rate)) return Reason::growth;
  if (build.is_littered()) return Reason::deletes;
  if (context_.redis && spec.has_feed && now >= plan.next_sharing) return Reason::sharing;
  return std::nullopt;
}

// When a filter without a feed must begin to be replaced: early enough for a slow load, or a second try.
Instant Scheduler::expiry_of(const Plan& plan, const Build& build) const {
  const Duration bound = plan.key_set->spec.max_age_without_feed;
  const Duration last_load = plan.last_report ? plan.last_report->took : 0s;
  return build.begun + std::max(bound / 4, std::min(bound / 2, bound - 3 * last_load));
}

Instant Scheduler::next_look(Instant now) const {
  Instant next = now + kTick;
  for (const Plan& plan : plans_) {
    if (plan.running) continue;
    const auto build = plan.key_set->view.get()->build;
    const bool expires = build && !plan.key_set->spec.has_feed;
    const Instant moment = expires ? std::max(plan.not_before, expiry_of(plan, *build)) : plan.not_before;
    if (moment > now) next = std::min(next, moment);
  }
  return next;
}

void Scheduler::run(Plan& plan, Reason reason, std::unique_lock<std::mutex>& lock) {
  plan.running = reason;
  plan.progress.loaded = 0;
  plan.progress.expected = 0;
  std::vector<Reported> requests = std::exchange(plan.requests, {});
  const WallTime night = plan.night;

  lock.unlock();
  Outcome outcome;
  outcome.kind = Outcome::Kind::outage;
  log_failure_of("a load", [&] { outcome = attempt(plan, reason, night); });
  lock.lock();
  plan.running.reset();
  if (stopped_) return;
  if (!plan.key_set->retired.stop_requested()) record(plan, reason, outcome);

  lock.unlock();
  for (const Reported& done : std::exchange(requests, {})) {
    log_failure_of("reporting a load", [&] { done(outcome.report); });
  }
  lock.lock();
}

Scheduler::Outcome Scheduler::attempt(Plan& plan, Reason reason, WallTime night) {
  const Instant began = steady_now();
  Outcome outcome;
  Verification& report = outcome.report;
  report.table = plan.key_set->name();
  report.reason = kReasonNames.at(static_cast<std::size_t>(reason));
  const auto fail = [&](Outcome::Kind kind, const std::exception& error) {
    outcome.kind = kind;
    report.failure = error.what();
  };
  try {
    Builder builder(context_, *plan.key_set, plan.progress, report);
    if (reason == Reason::start) {
      builder.load_quickly();
    } else if (reason == Reason::overflow) {
      builder.catch_up_after_overflow();
    } else if (reason == Reason::sharing) {
      builder.refresh_shared_copy();
    } else if (reason != Reason::nightly) {
      builder.load_from_table();
    } else if (!builder.load_nightly(night)) {
      outcome.kind = Outcome::Kind::deferred;
    }
  } catch (const SetupError& error) {
    fail(Outcome::Kind::setup_fault, error);
  } catch (const VerificationError& error) {
    fail(Outcome::Kind::mismatch, error);
  } catch (const std::exception& error) {
    fail(Outcome::Kind::outage, error);
  }
  report.passed = outcome.kind == Outcome::Kind::passed;
  report.finished_at = wall_now();
  report.took = steady_now() - began;
  return outcome;
}

void Scheduler::record(Plan& plan, Reason reason, const Outcome& outcome) {
  const Verification& report = outcome.report;
  const Instant now = steady_now();
  if (outcome.kind == Outcome::Kind::deferred) {
    plan.at_leisure_not_before = now + kNightlyRecheck;
    return;
  }
  if (reason == Reason::sharing) {
    if (!report.passed) log::info("{}: the shared filter was not refreshed: {}", report.table, report.failure);
    plan.next_sharing = now + Builder::refresh_interval(context_.options);
    return;
  }
  if (reason == Reason::overflow && report.passed) {
    log::info("{}: caught up in {:.2f} s", report.table, to_seconds(report.took));
    return;
  }

  if (report.passed) {
    log::write(reason == Reason::expiry ? log::Level::debug : log::Level::info,
               fmt::format("{}: {} keys {} and verified in {:.2f} s ({})", report.table, report.keys_loaded,
                           report.from_shared ? "taken from a shared filter" : "loaded", to_seconds(report.took),
                           report.reason));
    ++plan.passed;
    plan.failures_in_a_row = 0;
    plan.not_before = now;
    plan.at_leisure_not_before = now + kRestPerLoad * report.took;
    if (const WallTime wall = context_.options.wall_clock(); wall >= plan.night + spread_) {
      plan.night = next_nightly(wall, context_.options.rebuild_at);
    }
  } else {
    if (!plan.last_report || plan.last_report->failure != report.failure) {
      log::error("{}: the filter could not be built ({}): {}", report.table, report.reason, report.failure);
    }
    ++plan.failed;
    const int failures = ++plan.failures_in_a_row;
    // An outage ends by itself and is cheap to probe. A mismatch costs a whole scan each time.
    plan.not_before =
        now + back_off(failures, outcome.kind == Outcome::Kind::mismatch ? kLongestRetry : kLongestUrgentRetry);
    plan.at_leisure_not_before = now + back_off(failures, kLongestRetry);
  }
  plan.setup_fault = outcome.kind == Outcome::Kind::setup_fault ? report.failure : "";
  plan.last_report = report;
}

}  // namespace bloomgate::keyset
