#include "gateway/not_found/warm_up.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "gateway/not_found/learner.hpp"

namespace bloomgate::gateway {
namespace {

constexpr std::size_t kMaxProfiles = 32;  // of a route; their probes fit its budget
constexpr Duration kLookAgainAfter = 5ms;
constexpr Duration kGiveUpAfter = 5s;

std::vector<std::string> recent_profiles(const NotFoundCache& cache) {
  std::vector<std::pair<Instant, std::string>> known;
  const auto variants = cache.variants.records().get();
  for (const auto& [name, record] : *variants) {
    if (record->answer) known.emplace_back(record->last_used.load(), name);
  }
  std::ranges::sort(known, std::greater());
  known.resize(std::min(known.size(), kMaxProfiles));
  std::vector<std::string> profiles;
  profiles.reserve(known.size());
  for (auto& [last_used, name] : known) profiles.push_back(std::move(name));
  return profiles;
}

class WarmUp final : public Task {
 public:
  WarmUp(Worker& worker, HintsByRoute hints, WarmedUp done)
      : Task(worker), worker_(worker), hints_(std::move(hints)), done_(std::move(done)), timer_(worker.loop, [this] {
          step();
        }) {}

  void start() override { step(); }

 private:
  void step() {
    bool is_learning = false;
    std::string obstacle;
    for (const auto& route : worker_.router.routes()) {
      const Progress progress = learn(*route);
      is_learning = is_learning || progress.is_learning;
      if (!progress.why_not.empty()) obstacle = fmt::format("{}: {}", route->settings.name, progress.why_not);
    }
    if (is_learning && steady_now() < deadline_) return timer_.expire_after(kLookAgainAfter);
    done_(obstacle);
    finish();
  }

  struct Progress {
    bool is_learning = false;
    std::string why_not;  // empty once the origin has answered for any profile, even with a login page
  };

  Progress learn(WorkerRoute& route) {
    const auto hints = hints_.find(route.settings.name);
    if (hints == hints_.end() || route.route->mode == Mode::off || !worker_.has_origin()) return {};
    route.reader.refresh();
    const std::vector<std::string> samples = route.sample_keys();
    if (samples.empty()) return {};
    Progress progress;
    bool knows_any = false;
    for (const std::string& text : hints->second.profiles) {
      const std::optional<ClientProfile> profile = ClientProfile::from_variant(text);
      if (!profile || !route.route->applies_to(profile->host())) continue;
      const RecalledNotFound recalled = route.not_founds.recall(*profile, {}, steady_now(), true);
      const bool is_unknown = recalled.state == NotFoundState::unknown;
      if (is_unknown || recalled.state == NotFoundState::known_for_site || recalled.is_due_for_review) {
        start_learning(worker_, route, *profile, samples.front(), nullptr);
        progress.is_learning = true;
      }
      const ProbeCache::Record* site = route.not_founds.site(*profile);
      if (is_unknown) {
        progress.why_not = "the origin is slow to answer probes";
      } else if (site != nullptr && site->is_inconclusive) {
        progress.why_not = site->why_not;
      } else {
        knows_any = true;
      }
    }
    if (knows_any) progress.why_not.clear();
    return progress;
  }

  Worker& worker_;
  const HintsByRoute hints_;
  const WarmedUp done_;
  const Instant deadline_ = steady_now() + kGiveUpAfter;
  net::Timer timer_;
};

}  // namespace

HintsByRoute collect_hints(const Plan& plan) {
  HintsByRoute hints;
  for (const auto& route : plan.routes) {
    NotFoundHints& own = hints[route->settings.name];
    own.profiles = recent_profiles(*route->not_founds);
    NotFoundCache::Reader reader(*route->not_founds, true);
    for (const auto& [key, exception] : reader.exceptions()) own.exceptions[key] = exception.profile.variant();
  }
  return hints;
}

void adopt_exceptions(const Plan& plan, const HintsByRoute& hints) {
  for (const auto& route : plan.routes) {
    const auto own = hints.find(route->settings.name);
    if (own == hints.end()) continue;
    for (const auto& [key, text] : own->second.exceptions) {
      const std::optional<ClientProfile> profile = ClientProfile::from_variant(text);
      if (profile) route->not_founds->keep_exception(key, *profile, steady_now());
    }
  }
}

void learn_not_founds(Worker& worker, HintsByRoute hints, WarmedUp done) {
  worker.spawn(std::make_unique<WarmUp>(worker, std::move(hints), std::move(done)));
}

}  // namespace bloomgate::gateway
