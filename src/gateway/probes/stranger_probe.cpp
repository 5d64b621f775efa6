#include "gateway/probes/stranger_probe.hpp"

#include "base/log.hpp"
#include "cache/header_roles.hpp"
#include "gateway/probes/body_difference.hpp"
#include "keyset/registry.hpp"

namespace bloomgate::gateway {
namespace {

// The name of a header that is no part of the cache key and whose value the body repeats, or nothing.
std::string echoed_header(const Sample& sample, const cache::Policy& policy) {
  constexpr std::size_t kShortestId = 8;
  for (const http::Field& field : sample.request.fields) {
    if (field.value.size() < kShortestId || http::is_client_address_field(field.name)) continue;
    if (cache::look_up_header(field.name).role != cache::Role::harmless || !cache::is_unkeyed(field.name, policy))
      continue;
    if (std::string_view(sample.entry->body).find(field.value) != std::string_view::npos)
      return std::string(field.name);
  }
  return {};
}

class StrangerProbe final : public ProbingTask, keyset::Fence::Waiter {
 public:
  StrangerProbe(Worker& worker, WorkerRoute& route, const Sample& sample, ClientProfile profile)
      : ProbingTask(worker, route),
        findings_(route.route->learned->strangers),
        profile_(std::move(profile)),
        head_(replay_head(sample, "stranger", true)),
        key_(sample.key),
        entry_(sample.entry),
        echoed_(echoed_header(sample, route.settings.cache)),
        wait_timer_(worker.loop, [this] { findings_.stop_waiting(profile_.site()); }) {}

  void start() override {
    wait_timer_.expire_after(ProbeCache::kLongestWait);
    ask([this](const Probed& first) {
      first_ = first;
      const bool needs_second =
          first.status() == entry_->status && first.has_body_in(entry_->content_encoding) && first.body != entry_->body;
      needs_second ? ask([this](const Probed& second) { conclude(second); }) : conclude(first);
    });
  }

 private:
  void ask(ProbeDone done) { send(head_, worker_.shared.store.options().max_entry_bytes, std::move(done)); }

  // What the stranger got that the client did not; empty if nothing.
  std::string difference(const Probed& last) const {
    const std::string_view encoding = entry_->content_encoding;
    if (first_.status() != entry_->status) return fmt::format("{} instead of {}", first_.status(), entry_->status);
    if (!first_.has_body_in(encoding)) return "a body that cannot be compared";
    const auto [field, is_known] =
        lasting_difference(entry_->body, first_.body, last.has_body_in(encoding) ? last.body : first_.body, encoding);
    if (!is_known) return "a body that changes each time and cannot be compared";
    return field ? "something else in " + *field : "";
  }

  void conclude(const Probed& last) {
    const auto records = findings_.records().get();
    const ProbeCache::Record* before = records->get(profile_.site());
    const std::string found = difference(last);
    found.empty() ? findings_.record(profile_.site(), {}, ProbeCache::kReviewAfter, steady_now())
                  : refuse(last, found, before);
    wait_timer_.cancel();
    findings_.finish(profile_.site());
    const bool has_stored_others = before != nullptr && before->why_not.empty();
    // A body is also missing when memory is short.
    const bool is_telling = !last.is_inconclusive() && (first_.has_body || first_.status() != entry_->status);
    has_stored_others&& is_telling && !found.empty() ? confirm() : finish();
  }

  // What was stored until now may be some other address's. A purge is dear, so neither a clock nor a write may cause
  // it.
  void confirm() {
    after_clock_tick([this] {
      ask([this](const Probed& last) {
        const bool lasts = last.status() == first_.status() && !difference(last).empty();
        lasts ? pass_fence(*this) : finish();
      });
    });
  }

  void on_fence(bool proven) override {
    if (!proven || route_->is_current(entry_, key_)) worker_.shared.registry.purge(route_->route->watch, std::nullopt);
    finish();
  }

  void refuse(const Probed& last, const std::string& found, const ProbeCache::Record* before) {
    // An outage takes nothing back that was found before.
    if (last.is_inconclusive() && before != nullptr) return;
    const std::string cause =
        echoed_.empty() ? "if it goes by the client's address, put X-Forwarded-For in key_headers"
                        : fmt::format("its body repeats the request's {}, which must not reach other clients", echoed_);
    const std::string why_not = fmt::format("on host {}, the origin answers a stranger at {} with {}; {}",
                                            profile_.host(), profile_.stranger().address, found, cause);
    // The row may just have changed, which a second look soon tells.
    const bool is_doubtful = last.is_inconclusive() || before == nullptr || before->why_not.empty();
    if (before == nullptr || before->why_not != why_not)
      log::warning("route {}: answers are not stored: {}", route_->settings.name, why_not);
    findings_.record(profile_.site(), {why_not},
                     is_doubtful ? ProbeCache::kRetryAfter : ProbeCache::kReviewRefusalAfter, steady_now());
  }

  ProbeCache& findings_;
  const ClientProfile profile_;
  const std::string head_;
  const std::string key_;
  const cache::EntryPtr entry_;
  const std::string echoed_;
  net::Timer wait_timer_;
  Probed first_;
};

}  // namespace

std::optional<bool> serves_strangers(Worker& worker, WorkerRoute& route, const Sample& sample,
                                     std::function<void()> wake) {
  ClientProfile profile;
  profile.assign(sample.request, worker.sender_of(sample.request, sample.peer));
  ProbeCache& findings = route.route->learned->strangers;
  const Instant now = steady_now();
  const ProbeCache::Record* record = route.strangers.get()->get(profile.site());
  const bool is_served = record != nullptr && record->why_not.empty();
  if (record != nullptr && !record->use_and_check_if_due(now)) return is_served;

  const bool waits = wake && !is_served;
  const ProbeCache::Turn turn = findings.ask_to_probe(profile.site(), now, waits ? std::move(wake) : nullptr);
  if (turn == ProbeCache::Turn::lead) worker.spawn(std::make_unique<StrangerProbe>(worker, route, sample, profile));
  return waits && turn != ProbeCache::Turn::refused ? std::nullopt : std::optional(is_served);
}

void review_strangers_soon(WorkerRoute& route, std::string_view site) {
  if (const ProbeCache::Record* record = route.strangers.get()->get(site)) record->review_at = steady_now();
}

}  // namespace bloomgate::gateway
