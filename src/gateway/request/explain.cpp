#include "gateway/request/explain.hpp"

#include <fmt/format.h>

#include "cache/key_difference.hpp"
#include "gateway/request/dry_run.hpp"
#include "http/relay.hpp"

namespace bloomgate::gateway {
namespace {

class Explainer final : public DryRun {
 public:
  Explainer(Worker& worker, const Match& match, http::Request request, http::Peer peer,
            std::function<void(Explanation)> done)
      : DryRun(worker, match, std::move(request), std::move(peer)), done_(std::move(done)) {
    sends_probes_ = false;
    explanation_.route = route_->settings.name;
    if (match.form == KeyForm::canonical) explanation_.key.assign(match.parts.begin(), match.parts.end());
  }

 private:
  void count(Event /*event*/) override {}

  void conclude(const Decision& decision) override {
    explanation_.stage = name_of(decision.outcome);
    explanation_.reason = fmt::format("{}{}", describe(decision.reason), details(decision));
    explanation_.status = status_of(decision);
    if (facts_.headers) list_variants();
    if (route_->route->mode == Mode::observe && decision.outcome != Outcome::proxied) {
      explanation_.reason = fmt::format("The route only observes. Enforcing, the stage would be {}: {}",
                                        explanation_.stage, explanation_.reason);
      explanation_.stage = name_of(Outcome::observed);
      explanation_.status = 0;
    }
    done_(std::move(explanation_));
  }

  int status_of(const Decision& decision) const {
    switch (decision.step) {
      case Step::send_not_found:
        return not_found().status();
      case Step::send_entry:
        return (*decision.entry)->status;
      case Step::store_row:
        return 200;
      case Step::send_error:
        return decision.reason == Reason::not_cached ? 504 : http::describe(decision.failure).status;
      default:
        return 0;
    }
  }

  void list_variants() {
    for (const auto& [key, entry] : worker_.tiers.variants(resource_)) {
      std::vector<std::string> differences = cache::differences(key, *entry, cache_key_, *request_);
      // A list shares its resource with queries that have nothing to do with it.
      if (cache_key_.is_list && std::ranges::count(differences, "the query") > 0) continue;
      const std::string_view state = !judge(entry).is_current        ? "outdated"
                                     : cache::is_fresh(*entry, now_) ? "valid"
                                                                     : "expired";
      explanation_.variants.push_back(
          {entry->status, std::string(entry->content_type), now_ - entry->born, state, std::move(differences)});
    }
    std::ranges::sort(explanation_.variants, {}, [](const StoredVariant& each) { return each.differences.size(); });
  }

  std::string details(const Decision& decision) {
    const auto labelled = [](std::string_view text) { return text.empty() ? "" : fmt::format(" Cause: {}.", text); };
    if (decision.step == Step::learn_not_found) return " The origin's 404 for this client would be probed first.";
    switch (decision.reason) {
      case Reason::headers:
        return fmt::format(" Cause: {} ({}).", cause_of(decision).name, cause_of(decision).header);
      case Reason::unlearned:
        return labelled(route_->not_founds.why_refused(profile_));
      case Reason::uncacheable:
      case Reason::filled:
        return labelled(route_->route->why_not_storing());
      default:
        return {};
    }
  }

  std::function<void(Explanation)> done_;
  Explanation explanation_;
};

}  // namespace

void explain(Worker& worker, http::Request request, const net::Address& client, std::function<void(Explanation)> done) {
  const Match& match = worker.router.match(request, request.target);
  if (match.route == nullptr) {
    return done({.stage = std::string(name_of(Outcome::proxied)), .reason = "No route has this host and path."});
  }
  // Forwarding fields count only from a trusted proxy, so a request that has one is taken to come through the first.
  const auto& proxies = worker.settings().trusted_proxies;
  const bool is_forwarded =
      !proxies.empty() && std::ranges::any_of(request.fields, http::is_forwarding_field, &http::Field::name);
  const net::Address address = is_forwarded ? proxies.front().address : client;
  http::Peer peer{address, address.to_string(), worker.settings().tls.has_value()};
  worker.spawn(std::make_unique<Explainer>(worker, match, std::move(request), std::move(peer), std::move(done)));
}

}  // namespace bloomgate::gateway
