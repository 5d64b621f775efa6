#include "gateway/not_found/audit.hpp"

#include "base/log.hpp"
#include "gateway/not_found/probe.hpp"

namespace bloomgate::gateway {
namespace {

constexpr Rate kAuditRate{1, 2};

class Audit final : public ProbingTask, keyset::Fence::Waiter {
 public:
  Audit(Worker& worker, WorkerRoute& guard, Suspect suspect)
      : ProbingTask(worker, guard), suspect_(std::move(suspect)) {}

  void start() override {
    probe(suspect_.audience.plain(), suspect_.key, [this](const Probed& probed) {
      status_ = probed.status();
      const bool is_login_page = status_ / 100 == 3 && guard_->settings.reveal_existence;
      if (probed.is_inconclusive()) return finish();
      if (!probed.is_served() || is_login_page || status_ == guard_->route->absent_status()) return acquit();
      guard_->reader.look_up(suspect_.key, [this](const keyset::Lookup& lookup) {
        if (lookup.result == keyset::Lookup::Result::found) return acquit();
        if (lookup.result != keyset::Lookup::Result::absent) return finish();
        pass_fence(*this);
      });
    });
  }

 private:
  void acquit() {
    guard_->route->lessons->drop_exception(suspect_.key);
    finish();
  }

  // A row that came and went meanwhile is no exception.
  void on_fence(bool proven) override {
    if (proven && guard_->had_settled(suspect_.key, began_) &&
        guard_->route->lessons->keep_exception(suspect_.key, suspect_.audience, steady_now())) {
      guard_->count(Event::probe_exception);
      std::ranges::replace(suspect_.key, postgres::kKeySeparator, '/');
      log::warning("route {}: the origin answers {} for key {}, which {} lacks; the origin now answers for that key",
                   guard_->settings.name, status_, suspect_.key, guard_->settings.watch.keys.source.table);
    }
    finish();
  }

  Suspect suspect_;
  const Instant began_ = steady_now();
  int status_ = 0;
};

}  // namespace

void note_rejection(WorkerRoute& guard, std::string_view key, const Audience& audience, Instant now) {
  if (guard.suspect && guard.suspect->is_repeated) return;
  const std::uint64_t hash = hash64(key);
  const auto mark = static_cast<std::uint32_t>(hash >> 32);
  const bool is_repeated = std::exchange(guard.rejected[hash % guard.rejected.size()], mark) == mark;
  if ((is_repeated || !guard.suspect) && !guard.audited.contains(key, now)) {
    guard.suspect = {std::string(key), audience, is_repeated};
  }
}

void audit_suspect(Worker& worker, WorkerRoute& guard, Instant now) {
  for (const auto& [key, exception] : guard.lessons.get()->exceptions) {
    if (exception.review_at > now) continue;
    if (!guard.route->audit_budget.try_take(kAuditRate, now)) return;
    guard.route->lessons->keep_exception(key, exception.audience, now);
    return worker.spawn(std::make_unique<Audit>(worker, guard, Suspect{key, exception.audience}));
  }
  if (!guard.suspect || !guard.route->audit_budget.try_take(kAuditRate, now)) return;
  guard.audited.add(guard.suspect->key, now);
  worker.spawn(std::make_unique<Audit>(worker, guard, *std::exchange(guard.suspect, std::nullopt)));
}

}  // namespace bloomgate::gateway
