#include "gateway/probes/stranger_probe.hpp"

#include "base/log.hpp"
#include "cache/header_roles.hpp"
#include "gateway/probes/body_difference.hpp"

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

class StrangerProbe final : public ProbingTask {
 public:
  StrangerProbe(Worker& worker, WorkerRoute& route, const Sample& sample, ClientProfile profile)
      : ProbingTask(worker, route),
        findings_(route.route->learned->strangers),
        profile_(std::move(profile)),
        head_(replay_head(sample, "stranger", true)),
        entry_(sample.entry),
        echoed_(echoed_header(sample, route.settings.cache)),
        wait_timer_(worker.loop, [this] { findings_.stop_waiting(profile_.site()); }) {}

  void start() override {
    wait_timer_.expire_after(ProbeCache::kLongestWait);
    ask([this](const Probed& first) {
      if (first.status() != entry_->status)
        return conclude(first, fmt::format("{} instead of {}", first.status(), entry_->status));
      if (!first.has_body_in(entry_->content_encoding)) return conclude(first, "a body that cannot be compared");
      if (first.body == entry_->body) return conclude(first, {});
      ask([this, first](const Probed& second) {
        const std::string_view encoding = entry_->content_encoding;
        const auto [field, is_known] = lasting_difference(
            entry_->body, first.body, second.has_body_in(encoding) ? second.body : first.body, encoding);
        if (!is_known) return conclude(second, "a body that changes each time and cannot be compared");
        conclude(second, field ? "something else in " + *field : "");
      });
    });
  }

 private:
  void ask(ProbeDone done) { send(head_, worker_.shared.store.options().max_entry_bytes, std::move(done)); }

  void conclude(const Probed& last, const std::string& difference) {
    difference.empty() ? findings_.record(profile_.site(), {}, ProbeCache::kReviewAfter, steady_now())
                       : refuse(last, difference);
    wait_timer_.cancel();
    findings_.finish(profile_.site());
    finish();
  }

  void refuse(const Probed& last, const std::string& difference) {
    // An outage takes nothing back that was found before.
    const auto records = findings_.records().get();
    const ProbeCache::Record* before = records->get(profile_.site());
    if (last.is_inconclusive() && before != nullptr) return;
    const std::string cause =
        echoed_.empty() ? "if it goes by the client's address, put X-Forwarded-For in key_headers"
                        : fmt::format("its body repeats the request's {}, which must not reach other clients", echoed_);
    const std::string why_not = fmt::format("on host {}, the origin answers a stranger at {} with {}; {}",
                                            profile_.host(), profile_.stranger().address, difference, cause);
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
  const cache::EntryPtr entry_;
  const std::string echoed_;
  net::Timer wait_timer_;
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

}  // namespace bloomgate::gateway
