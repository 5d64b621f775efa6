#include "gateway/not_found/learner.hpp"

#include <list>

#include "base/log.hpp"
#include "gateway/not_found/prober.hpp"
#include "gateway/probes/probing_task.hpp"

namespace bloomgate::gateway {
namespace {

using Verdict = ProbeReport::Verdict;

// Learns a site, if that is due, and then one of its variants.
class Learner final : public ProbingTask {
 public:
  Learner(Worker& worker, WorkerRoute& route, ClientProfile profile, std::string_view key, ProbeCache& led,
          std::string_view name)
      : ProbingTask(worker, route),
        cache_(*route.route->not_founds),
        profile_(std::move(profile)),
        example_(key),
        led_(led),
        name_(name),
        wait_timer_(worker.loop, [this] { led_.stop_waiting(name_); }) {}

  void start() override {
    wait_timer_.expire_after(ProbeCache::kLongestWait);
    knows_variant_ = route_->not_founds.variant(profile_) != nullptr;
    const ProbeCache::Record* site = route_->not_founds.site(profile_);
    if (site != nullptr) site_ = *site;
    is_site_due_ = site == nullptr || !site->answer || steady_now() >= site->review_at.load();
    confirm_samples();
  }

 private:
  void confirm_samples() {
    std::vector<std::string> samples = route_->sample_keys();
    route_->reader.look_up_all(samples, [this, samples](const std::vector<keyset::Lookup>& lookups) {
      bool are_confirmed = !samples.empty() || route_->reader.filter_generation() != 0;
      for (std::size_t i = 0; i < lookups.size(); ++i) {
        if (lookups[i].result == keyset::Lookup::Result::found) existing_.push_back(samples[i]);
        are_confirmed = are_confirmed && lookups[i].result <= keyset::Lookup::Result::absent;
      }
      if (!is_site_due_) return learn_variant();
      if (are_confirmed || route_->settings.reveal_existence) return learn_site();
      postpone(samples.empty() ? "the keys are loading" : "PostgreSQL did not confirm the sampled keys");
    });
  }

  void run_prober(const ClientProfile& profile, std::optional<int> site_status, std::function<void(ProbeReport)> done) {
    const KeyTypes types = route_->key_types();
    Prober::Setup setup{
        .route = route_->settings,
        .rules = route_->rules,
        .types = {types.begin(), types.end()},
        .existing_keys = existing_,
        .example_key = example_,
        // Before the first load nothing is known, but then a random key is still unlikely to exist.
        .may_exist = [this](std::string_view key) { return route_->last_presence(key) == keyset::Presence::maybe; },
        .ask = [this, profile](const std::string& key,
                               ProbeDone answered) { probe(profile, key, std::move(answered)); },
        .first_style = site_.key_style,
        .site_status = site_status};
    probers_.emplace_back(std::move(setup), std::move(done)).start();
  }

  void learn_site() {
    run_prober(profile_.plain(), std::nullopt, [this](const ProbeReport& report) {
      if (report.verdict == Verdict::inconclusive) return postpone(report.why_not);
      report.answer ? accept_site(report) : refuse(report.why_not, false);
    });
  }

  void accept_site(const ProbeReport& report) {
    if (!site_.answer) log::info("route {}: learned the 404 of {}", route_->settings.name, profile_.host());
    const Instant now = steady_now();
    site_ = {{}, report.answer->without_cors(), report.key_style};
    cache_.sites.record(profile_.site(), site_, ProbeCache::kReviewAfter, now);
    if (profile_.variant() != profile_.plain().variant()) return learn_variant();
    conclude_variant({{}, report.answer}, ProbeCache::kReviewAfter);
  }

  void refuse(const std::string& cause, bool is_inconclusive) {
    const std::string why_not = fmt::format("on host {}, {}", profile_.host(), cause);
    if (site_.why_not != why_not)
      log::warning("route {}: absent keys take the narrow lane: {}", route_->settings.name, why_not);
    cache_.variants.forget_all_starting_with(profile_.site());
    cache_.sites.record(profile_.site(), {.why_not = why_not, .is_inconclusive = is_inconclusive},
                        is_inconclusive ? ProbeCache::kRetryAfter : ProbeCache::kReviewRefusalAfter, steady_now());
    conclude();
  }

  // An outage takes nothing back that was learned.
  void postpone(const std::string& cause) {
    if (!site_.answer) return refuse(cause, true);
    knows_variant_ ? conclude() : learn_variant();
  }

  void learn_variant() {
    run_prober(profile_, site_.answer->status(), [this](const ProbeReport& report) {
      if (report.answer) return conclude_variant({{}, report.answer}, ProbeCache::kReviewAfter);
      const bool is_inconclusive = report.verdict == Verdict::inconclusive;
      if (is_inconclusive && knows_variant_) return conclude();
      // Such as 406 for an Accept that the origin cannot serve.
      const bool is_refused = !is_inconclusive && !route_->settings.reveal_existence;
      conclude_variant(is_refused ? ProbeFinding{report.why_not} : site_, ProbeCache::kReviewRefusalAfter);
    });
  }

  void conclude_variant(ProbeFinding finding, Duration lifetime) {
    cache_.variants.record(profile_.variant(), std::move(finding), lifetime, steady_now());
    conclude();
  }

  void conclude() {
    wait_timer_.cancel();
    led_.finish(name_);
    finish();
  }

  NotFoundCache& cache_;
  const ClientProfile profile_;
  const std::string example_;
  ProbeCache& led_;  // where this has the turn, for `name_`
  const std::string name_;
  net::Timer wait_timer_;

  ProbeFinding site_;
  bool is_site_due_ = true;
  bool knows_variant_ = false;
  std::vector<std::string> existing_;
  std::list<Prober> probers_;
};

}  // namespace

bool start_learning(Worker& worker, WorkerRoute& route, const ClientProfile& profile, std::string_view key,
                    std::function<void()> wake) {
  const ProbeCache::Record* site = route.not_founds.site(profile);
  const bool is_for_site = site == nullptr || !site->answer;
  ProbeCache& cache = is_for_site ? route.route->not_founds->sites : route.route->not_founds->variants;
  const std::string_view name = is_for_site ? profile.site() : profile.variant();
  const ProbeCache::Turn turn = cache.ask_to_probe(name, steady_now(), std::move(wake));
  if (turn == ProbeCache::Turn::lead) worker.spawn(std::make_unique<Learner>(worker, route, profile, key, cache, name));
  return turn != ProbeCache::Turn::refused;
}

}  // namespace bloomgate::gateway
