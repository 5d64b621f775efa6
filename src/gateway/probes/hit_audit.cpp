#include "gateway/probes/hit_audit.hpp"

#include "base/log.hpp"
#include "cache/response.hpp"
#include "gateway/probes/body_difference.hpp"
#include "gateway/probes/stranger_probe.hpp"

namespace bloomgate::gateway {
namespace {

bool has_origins_lifetime(const Sample& sample, const cache::Policy& policy) {
  const auto response = http::parse_response(std::string(sample.entry->head) + "\r\n");
  return response && cache::has_lifetime({sample.request, *response, policy});
}

class HitAudit final : public ProbingTask, keyset::Fence::Waiter {
 public:
  HitAudit(Worker& worker, WorkerRoute& route, const Sample& sample)
      : ProbingTask(worker, route),
        key_(sample.key),
        path_(sample.request.path().substr(0, kMaxShownBytes)),
        entry_(sample.entry),
        has_lifetime_(has_origins_lifetime(sample, route.settings.cache)),
        is_for_one_caller_(cache::is_keyed_by_caller(sample.request, route.settings.cache)),
        head_(replay_head(sample, "audit", !has_lifetime_ && !is_for_one_caller_)) {
    profile_.assign(sample.request, worker.sender_of(sample.request, sample.peer));
    route.name_resource(key_, sample.request.target, route.facts(true).may_set_lifetimes, resource_);
  }

  void start() override {
    fetch([this](const Probed& first) {
      route_->count(Event::hit_audited);
      if (first.status() == entry_->status && first.body == entry_->body) return finish();
      // Logins end, and one caller's must not stop the route for all.
      if (is_for_one_caller_ && first.asks_for_login()) {
        worker_.tiers.invalidate(resource_, route_->lineage(), wall_now());
        return finish();
      }
      first_ = first;
      after_clock_tick([this] { fetch([this](const Probed& second) { compare(second); }); });
    });
  }

 private:
  // An answer that shows nothing ends the audit.
  void fetch(const ProbeDone& done) {
    const auto if_telling = [this, done](const Probed& probed) {
      const bool is_comparable = probed.status() != entry_->status || probed.has_body_in(entry_->content_encoding);
      is_comparable && !probed.is_inconclusive() ? done(probed) : finish();
    };
    if (route_->settings.watch.query.empty())
      return send(head_, worker_.shared.store.options().max_entry_bytes, if_telling);
    route_->reader.look_up(key_, [if_telling](const keyset::Lookup& lookup) {
      using Result = keyset::Lookup::Result;
      Probed probed{{.body = lookup.json}, true};
      probed.response.status = lookup.result == Result::found ? 200 : lookup.result == Result::absent ? 404 : 0;
      if_telling(probed);
    });
  }

  void compare(const Probed& second) {
    if (second.status() != first_.status()) return finish();
    difference_ = second.status() != entry_->status
                      ? BodyDifference{"the status"}
                      : lasting_difference(entry_->body, first_.body, second.body, entry_->content_encoding);
    if (!difference_.field && difference_.is_known) return finish();
    pass_fence(*this);
  }

  // An entry that was outdated meanwhile is no longer served, so its difference harms nobody.
  void on_fence(bool proven) override {
    if (!proven || !route_->is_current(entry_, key_) || worker_.tiers.was_invalidated(resource_, *entry_))
      return finish();
    // Even where an old answer is accepted, one that the origin gives only to some addresses is not.
    if (!has_lifetime_ && !is_for_one_caller_) {
      worker_.tiers.invalidate(resource_, route_->lineage(), wall_now());
      review_strangers_soon(*route_, profile_.site());
    }
    if (difference_.field) report(*difference_.field);
    finish();
  }

  void report(const std::string& field) {
    route_->counters.note(OutdatedHit{wall_now(), path_, field});
    route_->count(Event::hit_outdated);
    const std::string finding = fmt::format(
        "the cached answer for {} differed from a new one in {}, though none of the route's rows had changed", path_,
        field);
    const bool is_accepted = has_lifetime_ || route_->settings.states_ttl;
    log::warning("route {}: {}{}", route_->settings.name, finding, is_accepted ? "" : "; the route stops storing");
    if (is_accepted) return;
    route_->route->learned->stop_storing(
        finding +
        ": list what it reads in depends_on, or accept answers of some age by setting ttl_s. If the origin goes "
        "by the client's address, put X-Forwarded-For in key_headers instead");
  }

  const std::string key_;
  const std::string path_;  // without the query, which may hold a secret
  const cache::EntryPtr entry_;
  const bool has_lifetime_;
  const bool is_for_one_caller_;
  std::string resource_;
  const std::string head_;
  Probed first_;
  BodyDifference difference_;
  ClientProfile profile_;
};

}  // namespace

void audit_hit(Worker& worker, WorkerRoute& route, const Sample& sample) {
  route.wants_hit_to_audit = false;
  worker.spawn(std::make_unique<HitAudit>(worker, route, sample));
}

}  // namespace bloomgate::gateway
