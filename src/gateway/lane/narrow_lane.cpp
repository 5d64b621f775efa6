#include "gateway/lane/narrow_lane.hpp"

#include <utility>

namespace bloomgate::gateway {
namespace {

// Fewer failures than this are no flood, and so many requests may then run before any has shown the origin's room.
constexpr Rate kCalmFailures{1, 10};
constexpr Duration kCalmAfter = 10s;
constexpr std::size_t kCalmAllowance = 32;

Rate error_rate(double per_second) {
  return {per_second, std::max(1.0, per_second)};
}

}  // namespace

void NarrowLane::configure(const NarrowLaneSettings& settings) {
  const std::lock_guard lock(mutex_);
  settings_ = settings;
}

NarrowLane::Admission NarrowLane::enter(const Request& request, Pass& pass, Instant now, Wake wake) {
  // Plausible keys have a score apart, since real clients may share an address with a flood of made-up ones.
  pass = {.client = request.is_plausible ? ~request.client : request.client, .kind = request.kind};
  const bool was_served = !request.target.empty() && served_.contains(request.target, now);
  pass.score = was_served ? 1 : scores_.charge(pass.client, now);
  pass.kind_score = scores_.charge(pass.kind, now);
  pass.is_trusted = pass.score > 0;
  pass.is_error_limited = pass.score < (request.is_plausible ? 0 : 1);
  pass.may_earn = request.may_earn && !was_served;

  const std::lock_guard lock(mutex_);
  pass.number = ++entries_;
  const Admission admission = try_admit(pass, now);
  if (admission != Admission::waiting) return admission;
  const Rank rank = pass.rank();
  if (waiting_.size() >= kMaxWaiting) {
    const auto last = std::prev(waiting_.end());
    if (rank < last->first) return Admission::refused;
    waiting_.extract(last).mapped().wake(Admission::refused);
  }
  waiting_.emplace(rank, Waiter{&pass, std::move(wake)});
  return admission;
}

bool NarrowLane::give_up(const Pass& pass) {
  const std::lock_guard lock(mutex_);
  return waiting_.erase(pass.rank()) > 0;
}

NarrowLane::Admission NarrowLane::try_admit(Pass& pass, Instant now) {
  const auto& errors = settings_.errors_per_second;
  if (errors && pass.is_error_limited && error_budget_.wait(error_rate(*errors), now) > 0s) return Admission::refused;
  if (in_flight_ >= settings_.max_concurrent.value_or(SIZE_MAX)) return Admission::waiting;
  const std::size_t least = now < calm_from_ ? 0 : kCalmAllowance;
  if (!pass.is_trusted && in_allowance_ >= std::max(least, allowance_.limit(now))) return Admission::waiting;
  pass.takes_allowance = !pass.is_trusted;
  pass.ran_alone = in_allowance_ == 0;
  pass.admitted_at = now;
  ++in_flight_;
  in_allowance_ += pass.takes_allowance ? 1 : 0;
  return Admission::admitted;
}

void NarrowLane::admit_waiting(Instant now) {
  while (!waiting_.empty()) {
    const Admission admission = try_admit(*waiting_.begin()->second.pass, now);
    if (admission == Admission::waiting) return;
    waiting_.extract(waiting_.begin()).mapped().wake(admission);
  }
}

void NarrowLane::release_allowance(Pass& pass, Instant now) {
  const std::lock_guard lock(mutex_);
  if (std::exchange(pass.takes_allowance, false)) --in_allowance_;
  admit_waiting(now);
}

void NarrowLane::leave(Pass& pass, std::string_view target, int status, Instant now) {
  // A redirect is a failure too: an origin that adds a missing slash does so for any key.
  const bool succeeded = status / 100 == 2 || status == 304 || status == 101;
  if (succeeded && pass.may_earn) {
    scores_.reward(pass.client, now);
    scores_.reward(pass.kind, now);
  }
  if (succeeded && !target.empty()) served_.add(target, now);

  const std::lock_guard lock(mutex_);
  if (const auto& errors = settings_.errors_per_second;
      errors && pass.is_error_limited && (status == 0 || status >= 400)) {
    error_budget_.take(error_rate(*errors), now);
  }
  if (!succeeded && !failures_.try_take(kCalmFailures, now)) calm_from_ = now + kCalmAfter;
  if (!pass.is_trusted) allowance_.record(now - pass.admitted_at, pass.ran_alone, !waiting_.empty(), now);
  if (std::exchange(pass.takes_allowance, false)) --in_allowance_;
  --in_flight_;
  admit_waiting(now);
}

}  // namespace bloomgate::gateway
