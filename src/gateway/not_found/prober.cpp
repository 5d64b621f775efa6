#include "gateway/not_found/prober.hpp"

#include <fmt/format.h>

#include <array>

namespace bloomgate::gateway {
namespace {

using Verdict = ProbeReport::Verdict;

// How origins say that a row is absent, other than by 404. PostgREST gives 406, or 200 with an empty list.
bool may_mean_absent(const Probed& probed) {
  constexpr std::array kStatuses{200, 204, 400, 406, 410, 422};
  return probed.has_body && std::ranges::find(kStatuses, probed.status()) != kStatuses.end();
}

// A key too large for its column gets 400, 422 or 500 from some origins, so any other answer tells more.
int weight_of(const Probed& probed) {
  if (probed.status() == 0) return 0;
  if (probed.is_inconclusive()) return 1;
  return probed.status() == 400 || probed.status() == 422 ? 2 : 3;
}

}  // namespace

// Only the last part is invented: an unknown tenant or parent may get another answer than an unknown row.
std::optional<std::string> Prober::invent_absent_key() {
  const std::vector<std::string>& models = setup_.existing_keys;
  Parts parts = split_key(models.empty() ? setup_.example_key : models[inventions_++ % models.size()]);
  const std::string_view example = parts.back();
  for (int tries = 0; tries < 50 && parts.size() == setup_.types.size(); ++tries) {
    const auto last = setup_.rules.invent(setup_.types.back(), style_, example);
    if (!last) continue;
    parts.back() = *last;
    std::string key;
    join_key(parts, key);
    if (!setup_.may_exist(key)) return key;
  }
  return std::nullopt;
}

bool Prober::is_expected(const Probed& probed) const {
  const auto& fixed = setup_.route.not_found;
  return (probed.status() == setup_.site_status.value_or(404) && probed.has_body) ||
         (fixed && probed.status() == fixed->status);
}

void Prober::try_style(int tried) {
  if (tried == (setup_.site_status ? 1 : KeyRules::kStyles)) return judge_first();
  style_ = (setup_.first_style + tried) % KeyRules::kStyles;
  const auto key = invent_absent_key();
  if (!key) return try_style(tried + 1);
  setup_.ask(*key, [this, tried](const Probed& probed) {
    if (is_expected(probed) || weight_of(probed) > weight_of(first_)) {
      first_ = probed;
      report_.key_style = style_;
    }
    is_expected(probed) ? ask_second() : try_style(tried + 1);
  });
}

// No key got the expected answer.
void Prober::judge_first() {
  const RouteSettings& route = setup_.route;
  if (redirects_to_https(route, first_)) {
    return refuse(Verdict::no_pattern,
                  "the origin redirects to HTTPS; if TLS ends at a load balancer, list that in trusted_proxies");
  }
  if (first_.asks_for_login() && route.reveal_existence) {
    report_.answer.emplace();
    return accept();
  }
  if (first_.asks_for_login()) {
    return refuse(Verdict::wants_login,
                  fmt::format("the origin answers {}, not 404, for a key that does not exist; see reveal_existence",
                              first_.status()));
  }
  if (may_mean_absent(first_)) return ask_second();
  // An origin that fails for every absent key is one that the operator's own answer is for.
  if (route.not_found && first_.status() == 500 && !setup_.existing_keys.empty()) {
    report_.answer.emplace(*route.not_found);
    return ask_existing(0);
  }
  if (first_.is_inconclusive()) return refuse(Verdict::inconclusive, "probes for absent keys got no usable answer");
  refuse_as_no_pattern();
}

// Two keys tell what is echoed from what is fixed and what varies.
void Prober::ask_second() {
  style_ = report_.key_style;
  const auto key = invent_absent_key();
  if (!key) return refuse(Verdict::inconclusive, "no absent key could be made up");
  setup_.ask(*key, [this](const Probed& second) {
    if (second.is_inconclusive()) return refuse(Verdict::inconclusive, "probes for absent keys got no usable answer");
    if (second.status() != first_.status()) return refuse_as_no_pattern();
    report_.answer.emplace(first_, second);
    if (!report_.answer->matches(second)) return refuse_as_no_pattern();
    if (is_expected(second) && (setup_.site_status || setup_.route.reveal_existence || setup_.existing_keys.empty()))
      return accept();
    setup_.existing_keys.empty() ? refuse_as_no_pattern() : ask_existing(0);
  });
}

// An origin that gives strangers that answer for every key hides which exist. The gateway's speed would give that away.
void Prober::ask_existing(std::size_t next) {
  const std::size_t keys = std::min(setup_.existing_keys.size(), kExistingKeys);
  if (2 * served_ >= keys) return accept();
  if (next == keys) {
    if (2 * (served_ + inconclusive_) >= keys)
      return refuse(Verdict::inconclusive, "probes for existing keys got errors");
    if (!is_expected(first_) && unserved_status_ == first_.status()) return refuse_as_no_pattern();
    return refuse(Verdict::hides_rows,
                  fmt::format("the origin served {} of {} existing keys to a caller without credentials; "
                              "check path and table, or see reveal_existence",
                              served_, keys));
  }
  setup_.ask(setup_.existing_keys[next], [this, next](const Probed& probed) {
    if (probed.is_served() && !report_.answer->matches(probed)) {
      ++served_;
    } else if (probed.is_inconclusive()) {
      ++inconclusive_;
    } else {
      unserved_status_ = probed.status();
    }
    ask_existing(next + 1);
  });
}

void Prober::refuse_as_no_pattern() {
  refuse(Verdict::no_pattern,
         fmt::format("the origin answers {} for a key that does not exist, in no way that tells it from one that "
                     "does; check path and table, or see not_found",
                     first_.status()));
}

void Prober::refuse(Verdict verdict, std::string why_not) {
  done_({verdict, std::move(why_not), std::nullopt, report_.key_style});
}

void Prober::accept() {
  report_.verdict = Verdict::learned;
  done_(std::move(report_));
}

}  // namespace bloomgate::gateway
