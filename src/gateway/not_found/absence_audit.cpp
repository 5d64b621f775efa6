#include "gateway/not_found/absence_audit.hpp"

#include "base/log.hpp"
#include "gateway/probes/probing_task.hpp"

namespace bloomgate::gateway {
namespace {

constexpr Rate kAuditRate{1, 2};

class AbsenceAudit final : public ProbingTask, keyset::Fence::Waiter {
 public:
  AbsenceAudit(Worker& worker, WorkerRoute& route, RejectedKey rejected)
      : ProbingTask(worker, route), rejected_(std::move(rejected)) {}

  void start() override {
    probe(rejected_.profile.plain(), rejected_.key, [this](const Probed& probed) {
      status_ = probed.status();
      const bool is_login_page = status_ / 100 == 3 && route_->settings.reveal_existence;
      if (probed.is_inconclusive()) return finish();
      const ProbeCache::Record* site = route_->not_founds.site(rejected_.profile);
      const bool says_absent = site != nullptr && site->answer && site->answer->matches(probed);
      if (!probed.is_served() || is_login_page || says_absent) return drop_exception();
      route_->reader.look_up(rejected_.key, [this](const keyset::Lookup& lookup) {
        if (lookup.result == keyset::Lookup::Result::found) return drop_exception();
        if (lookup.result != keyset::Lookup::Result::absent) return finish();
        pass_fence(*this);
      });
    });
  }

 private:
  void drop_exception() {
    route_->route->not_founds->drop_exception(rejected_.key);
    finish();
  }

  // A row that came and went meanwhile is no exception.
  void on_fence(bool proven) override {
    if (proven && route_->has_settled(rejected_.key, {}, began_) &&
        route_->route->not_founds->keep_exception(rejected_.key, rejected_.profile, steady_now())) {
      route_->count(Event::probe_exception);
      std::ranges::replace(rejected_.key, postgres::kKeySeparator, '/');
      log::warning("route {}: the origin answers {} for key {}, which {} lacks; the origin now answers for that key",
                   route_->settings.name, status_, rejected_.key, route_->settings.watch.keys.source.table);
    }
    finish();
  }

  RejectedKey rejected_;
  const Instant began_ = steady_now();
  int status_ = 0;
};

}  // namespace

void note_rejection(WorkerRoute& route, std::string_view key, const ClientProfile& profile, Instant now) {
  if (route.key_to_audit && route.key_to_audit->is_repeated) return;
  const std::uint64_t hash = hash64(key);
  const auto mark = static_cast<std::uint32_t>(hash >> 32);
  const bool is_repeated = std::exchange(route.rejected[hash % route.rejected.size()], mark) == mark;
  if ((is_repeated || !route.key_to_audit) && !route.audited.contains(key, now)) {
    route.key_to_audit = {std::string(key), profile, is_repeated};
  }
}

void audit_rejected_key(Worker& worker, WorkerRoute& route, Instant now) {
  for (const auto& [key, exception] : route.not_founds.exceptions()) {
    if (exception.review_at > now) continue;
    if (!route.route->audit_budget.try_take(kAuditRate, now)) return;
    route.route->not_founds->keep_exception(key, exception.profile, now);
    return worker.spawn(std::make_unique<AbsenceAudit>(worker, route, RejectedKey{key, exception.profile}));
  }
  if (!route.key_to_audit || !route.route->audit_budget.try_take(kAuditRate, now)) return;
  route.audited.add(route.key_to_audit->key, now);
  worker.spawn(std::make_unique<AbsenceAudit>(worker, route, *std::exchange(route.key_to_audit, std::nullopt)));
}

}  // namespace bloomgate::gateway
