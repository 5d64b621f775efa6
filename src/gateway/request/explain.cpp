#include "gateway/request/explain.hpp"

#include <fmt/core.h>

namespace bloomgate::gateway {
namespace {

class Explainer final : public Task, keyset::Fence::Waiter {
 public:
  Explainer(Worker& worker, const Match& match, http::Request request, std::function<void(Explanation)> done)
      : Task(worker, *match.guard), request_(std::move(request)), kind_(match.kind), done_(std::move(done)) {
    explanation_.route = guard_->settings.name;
    join_key(match.parts, key_);
    if (kind_ == Match::Kind::keyed) explanation_.key.assign(match.parts.begin(), match.parts.end());
    is_plausible_ = !guard_->reader.last_filter_lacks(likely_key(match.parts, guard_->reader.key_types()));
  }

  void start() override {
    if (guard_->route->mode == Mode::off) return conclude(Outcome::proxied, "The route is switched off.");
    if (kind_ == Match::Kind::excepted) return conclude(Outcome::proxied, "The path is listed in except.");
    if (kind_ == Match::Kind::untyped) return conclude(Outcome::bypass, "The table has not been seen yet.");
    if (kind_ == Match::Kind::keyed) return pass_fence(*this);
    const std::string cause = kind_ == Match::Kind::odd
                                  ? "The key is not in canonical form"
                                  : "The request differs from the route's template in case, slashes or repeated keys";
    if ((kind_ == Match::Kind::odd && guard_->settings.reject_odd_keys) || !worker_.has_origin()) {
      return conclude_absent(Outcome::odd_key, cause + ", and the route rejects those.");
    }
    conclude(is_plausible_ ? Outcome::bypass : Outcome::narrow,
             cause + ", so only the origin knows which row is meant.");
  }

 private:
  void on_fence(bool proven) override {
    if (!proven) return ask_postgres();
    if (guard_->reader.presence(key_, steady_now()) == keyset::Presence::absent) {
      return conclude_absent(Outcome::filter, "The filter lacks the key, so no such row exists.");
    }
    std::string resource;
    guard_->name_resource(key_, resource);
    cache_key_ = {resource, resource.size()};
    if (!guard_->route->is_served_from_postgres()) {
      inspection_ = cache::inspect(request_, sender(), guard_->settings.cache, resource, cache_key_);
    }
    if (const auto outcome = guard_->recall_absence(worker_.tiers, resource, key_, wall_now())) {
      return conclude_absent(*outcome, "PostgreSQL found no such row, and the key is untouched since.");
    }
    if (inspection_.bypass != cache::Bypass::none) return ask_postgres();
    if (can_serve(worker_.tiers.find(cache_key_, request_))) {
      return conclude(Outcome::memory, "Memory holds a fresh entry, and its row is untouched since it was fetched.");
    }
    const auto on_found = [this](const cache::Found& found) {
      if (can_serve(found.response)) {
        return conclude(Outcome::redis, "Redis holds a fresh entry, and its row is untouched since it was fetched.");
      }
      can_serve(found.null) ? conclude_absent(Outcome::null, "Redis holds a valid null entry.") : ask_postgres();
    };
    if (!worker_.tiers.find_in_redis(cache_key_, request_, guard_->lineage(), on_found)) ask_postgres();
  }

  void ask_postgres() {
    guard_->reader.look_up(key_, [this](const keyset::Lookup& lookup) {
      const bool has_origin = !guard_->route->is_served_from_postgres();
      if (lookup.result == keyset::Lookup::Result::absent) {
        conclude_absent(Outcome::postgres, "The filter cannot rule the key out, but PostgreSQL has no such row.");
      } else if (lookup.result != keyset::Lookup::Result::found) {
        const Outcome by_origin = is_plausible_ ? Outcome::origin : Outcome::narrow;
        conclude(has_origin ? by_origin : Outcome::shed, "PostgreSQL does not answer, so nothing can be proved.");
      } else if (inspection_.bypass != cache::Bypass::none) {
        conclude(Outcome::bypass, fmt::format("The row exists, and the request bypasses the cache ({}: {}).",
                                              cache::name_of(inspection_.bypass), inspection_.header));
      } else {
        conclude(has_origin ? Outcome::origin : Outcome::postgres, "The row exists, and no valid entry is cached.");
      }
    });
  }

  void conclude_absent(Outcome outcome, const std::string& reason) {
    const Lessons::Book& book = *guard_->lessons.get();
    if (book.exceptions.contains(key_) || book.has_many_exceptions()) {
      return conclude(book.exceptions.contains(key_) ? Outcome::bypass : Outcome::narrow,
                      reason + " But probes found the origin serving keys that the table lacks.");
    }
    Audience audience;
    audience.assign(request_, sender());
    const Lesson* site = book.find(audience.site());
    if (guard_->route->own_not_found || (site != nullptr && site->answer)) return conclude(outcome, reason);
    if (site == nullptr) return conclude(outcome, reason + " The origin's 404 for this host would be probed first.");
    conclude(Outcome::narrow, fmt::format("{} But {}.", reason, site->why_not));
  }

  void conclude(Outcome outcome, std::string reason) {
    if (guard_->route->mode == Mode::observe && outcome != Outcome::proxied) {
      reason = fmt::format("The route only observes. Enforcing, the stage would be {}: {}", name_of(outcome), reason);
      outcome = Outcome::observed;
    }
    explanation_.stage = name_of(outcome);
    explanation_.reason = std::move(reason);
    done_(std::move(explanation_));
    finish();
  }

  bool can_serve(const cache::EntryPtr& entry) {
    return guard_->can_serve(entry, key_, wall_now(), inspection_.directives);
  }
  http::Sender sender() const { return {"127.0.0.1", worker_.settings().tls.has_value(), true}; }

  const http::Request request_;
  const Match::Kind kind_;
  std::function<void(Explanation)> done_;
  Explanation explanation_;
  std::string key_;
  bool is_plausible_ = false;
  cache::Key cache_key_;
  cache::Inspection inspection_;
};

}  // namespace

void explain(Worker& worker, http::Request request, std::function<void(Explanation)> done) {
  const Match& match = worker.router.match(request, request.target);
  if (match.guard == nullptr) {
    return done({.stage = std::string(name_of(Outcome::proxied)), .reason = "No route has this host and path."});
  }
  worker.spawn(std::make_unique<Explainer>(worker, match, std::move(request), std::move(done)));
}

}  // namespace bloomgate::gateway
