#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <optional>
#include <string>

#include "base/token_bucket.hpp"
#include "gateway/cache_advisor.hpp"
#include "gateway/not_found/not_found_cache.hpp"
#include "gateway/rate_limiter.hpp"
#include "gateway/route_counters.hpp"
#include "gateway/routing/path_template.hpp"
#include "gateway/settings.hpp"

namespace bloomgate::gateway {

// What a route has found out or done that holds for as long as its definition does. Safe from any thread.
class LearnedState {
 public:
  // The audit found a cached answer outdated.
  void stop_storing(std::string why) {
    why_stopped_.set(std::make_shared<std::string>(std::move(why)));
    has_stopped_ = true;
  }
  bool has_stopped_storing() const { return has_stopped_; }
  std::string why_stopped() const { return has_stopped_ ? *why_stopped_.get() : std::string(); }

  ProbeCache strangers{{10, 100}};  // by site: whether the origin serves any address
  std::atomic<bool> has_preloaded{false};

 private:
  std::atomic<bool> has_stopped_{false};
  Published<std::string> why_stopped_;
};

// A route as all workers share it.
struct Route {
  Route(RouteSettings configured, const Settings& gateway);

  bool has_feed() const { return settings.watch.keys.has_feed; }
  bool applies_to(std::string_view host) const;
  int absent_status() const { return settings.not_found ? settings.not_found->status : 404; }

  // Whether an answer that has no lifetime from the origin may be stored.
  bool may_set_lifetimes(const TableState& state) const;
  // Why such answers are not stored, with the mend; empty if they are.
  std::string why_not_storing() const;

  RouteSettings settings;
  PathTemplate path;
  // A hash of all that shapes the route's answers. Entries are stored under it, so a changed route starts afresh.
  std::string definition;
  std::optional<NotFound> fixed_not_found;  // sent in place of the origin's
  std::atomic<Mode> mode;
  Published<TableState> table;
  TokenBucket audit_budget;

  std::shared_ptr<NotFoundCache> not_founds = std::make_shared<NotFoundCache>();
  std::shared_ptr<LearnedState> learned = std::make_shared<LearnedState>();
  std::shared_ptr<std::deque<CacheAdvisor>> advisors;  // one for each worker
  std::shared_ptr<keyset::Watch> watch;
  std::shared_ptr<std::deque<RouteCounters>> counters;  // one for each worker
};

// All that a config reload replaces.
struct Plan {
  Settings settings;
  std::vector<std::shared_ptr<Route>> routes;
  net::Tls listener_tls;
  net::Tls origin_tls;
  std::unique_ptr<RateLimiter> rate_limiter;
  std::unique_ptr<RateLimiter> observing_limiter;  // charged in its place by routes that only observe
};

}  // namespace bloomgate::gateway
