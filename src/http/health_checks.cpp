#include "http/health_checks.hpp"

#include <fmt/core.h>

namespace bloomgate::http {
namespace {

constexpr Duration kTick = 250ms;
constexpr Duration kSuspectAfter = 2s;  // of owing an answer and giving none

}  // namespace

HealthChecks::HealthChecks(OriginPool& pool) : pool_(pool), timer_(pool.loop_, [this] { tick(); }) {
  timer_.expire_after(kTick);
}

void HealthChecks::tick() {
  const Instant now = steady_now();
  while (!running_.empty() && running_.front().deadline <= now) {
    conclude(running_.begin(), "not answering: it accepts connections, but a check timed out");
  }
  for (const auto& host : pool_.hosts_) {
    if (needs_check(*host, now) && host->health->claim_check(now)) start(host, now);
  }
  timer_.expire_after(kTick);
}

bool HealthChecks::needs_check(const OriginHost& host, Instant now) const {
  if (std::ranges::any_of(running_, [&](const Check& check) { return check.host.get() == &host; })) return false;
  return !pool_.options_.health_path.empty() || host.health->is_ejected() || host.owes_since <= now - kSuspectAfter;
}

void HealthChecks::start(const std::shared_ptr<OriginHost>& host, Instant now) {
  const OriginOptions& options = pool_.options_;
  const bool has_path = !options.health_path.empty();
  // A failure to connect is found first, and says more.
  const Instant deadline = now + options.connect_timeout + kTick;
  const auto check = running_.insert(running_.end(), {host, host->health->answers(), deadline});
  const auto judge = [this, check, has_path](const Fetched& fetched) {
    const int status = fetched.response.status;
    if (fetched.failure == OriginFailure::overloaded) return static_cast<void>(running_.erase(check));
    if (fetched.failure == OriginFailure::unreachable) {
      return conclude(check, "unreachable: " + check->fetch->call().connect_failure());
    }
    if (fetched.failure) return conclude(check, "not answering: a check got no proper answer");
    conclude(check, has_path && status >= 400 ? fmt::format("unhealthy: its health path answered {}", status) : "");
  };
  check->fetch = std::make_unique<Fetch>(pool_, 0, judge, [](const Response& /*response*/) { return false; });
  check->fetch->call().make_check_of(host);
  check->fetch->start(
      fmt::format("{} {} HTTP/1.1\r\nHost: {}\r\nUser-Agent: bloomgate-probe\r\nConnection: close\r\n\r\n",
                  has_path ? "GET" : "HEAD", has_path ? options.health_path : "/", host->authority),
      {.is_head = !has_path});
}

void HealthChecks::conclude(std::list<Check>::iterator check, const std::string& problem) {
  OriginHost& host = *check->host;
  const bool answered_others = pool_.options_.health_path.empty() && host.health->answers() > check->answers_before;
  host.owes_since = Instant::max();
  host.health->note_check(answered_others ? "" : problem);
  running_.erase(check);
}

}  // namespace bloomgate::http
