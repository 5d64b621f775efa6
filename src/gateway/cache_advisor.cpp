#include "gateway/cache_advisor.hpp"

#include <fmt/format.h>

#include <array>
#include <utility>

#include "base/hash.hpp"
#include "cache/ignoring.hpp"

namespace bloomgate::gateway {
namespace {

using Kind = CacheAdvice::Kind;

constexpr std::size_t kRows = 512;
constexpr std::size_t kMaxParts = 16;
constexpr std::size_t kMaxNames = 32;
constexpr std::size_t kMaxNameBytes = 48;
constexpr std::uint64_t kEnoughPairs = 10;

// Equal answers today do not make it safe to share among users tomorrow.
bool may_be_credential(std::string_view name) {
  constexpr std::array kSigns{"auth", "sess",  "token",  "key", "jwt",  "sid",
                              "user", "login", "secret", "sig", "cert", "remember"};
  const std::string lower = to_lower(name);
  return std::ranges::any_of(kSigns, [&](const char* sign) { return lower.find(sign) != std::string::npos; });
}

// Clients choose names, and the mend is there to be pasted.
bool is_plain(std::string_view name) {
  const auto is_allowed = [](char c) { return is_alphanumeric(c) || c == '-' || c == '_' || c == '.'; };
  return !name.empty() && name.size() <= kMaxNameBytes && std::ranges::all_of(name, is_allowed);
}

}  // namespace

std::string CacheAdvice::mend() const {
  if (may_be_credential(name)) return {};
  if (differed == 0 && same >= kEnoughPairs) return fmt::format(R"("ignore_{}s": ["{}"])", kind_name(), name);
  return differed > 0 && bypasses && kind == Kind::header ? fmt::format(R"("key_headers": ["{}"])", name)
                                                          : std::string();
}

std::map<CacheAdvisor::Name, CacheAdvisor::Part> CacheAdvisor::parts_of(const http::Request& request,
                                                                        const cache::Policy& policy) {
  std::map<Name, Part> parts;
  const auto add = [&parts](Kind kind, std::string name, std::string_view value, bool bypasses) {
    if (parts.size() < kMaxParts && is_plain(name)) parts[{kind, std::move(name)}] = {hash64(value), bypasses};
  };
  const auto add_pairs = [&add](Kind kind, std::string_view pairs, char separator, bool bypasses) {
    while (!pairs.empty()) {
      std::string_view value = trim(take_until(pairs, separator));
      // A word by itself may be a secret and no name.
      if (value.find('=') == std::string_view::npos) continue;
      const std::string_view name = take_until(value, '=');
      add(kind, std::string(name), value, bypasses);
    }
  };
  std::string kept;
  for (const auto& [name, value] : request.fields) {
    using enum cache::Role;
    const cache::Role role = cache::role_under(policy, name);
    if (role == cookie) {
      kept.clear();
      cache::append_kept_cookies(kept, value, policy);
      add_pairs(Kind::cookie, kept, ';', true);
    } else if (role == unknown || role == authorization || role == keyed || iequals(name, "Accept")) {
      add(Kind::header, to_lower(name), value, role == unknown || role == authorization);
    }
  }
  kept.clear();
  cache::append_kept_target(kept, request.target, policy);
  std::string_view query = kept;
  take_until(query, '?');
  add_pairs(Kind::param, query, '&', false);
  return parts;
}

const CacheAdvisor::Answer* CacheAdvisor::previous(std::uint64_t row) const {
  return !seen_.empty() && seen_[row % kRows].answer.row == row ? &seen_[row % kRows].answer : nullptr;
}

void CacheAdvisor::note(const http::Request& request, const cache::Policy& policy, Answer answer, bool is_comparable) {
  seen_.resize(kRows);
  Seen& slot = seen_[answer.row % kRows];
  const Seen before = std::exchange(slot, {std::move(answer), parts_of(request, policy)});
  if (!is_comparable) return;
  const bool can_compare_bodies = before.answer.encoding == slot.answer.encoding;
  const bool is_same_body = before.answer.body == slot.answer.body;
  const bool is_bypass = std::ranges::any_of(slot.parts, [](const auto& entry) { return entry.second.bypasses; });
  for (const auto& [name, part] : slot.parts) {
    const auto earlier = before.parts.find(name);
    const bool value_differs =
        can_compare_bodies && (earlier == before.parts.end() || earlier->second.value != part.value);
    // A part of the key costs no hit where the answer does differ by it.
    count(name, part, part.bypasses || (!is_bypass && value_differs && is_same_body), value_differs, is_same_body);
  }
}

void CacheAdvisor::count(const Name& name, const Part& part, bool is_lost_hit, bool value_differs, bool is_same_body) {
  if (!is_lost_hit && !value_differs) return;
  const std::lock_guard lock(mutex_);
  if (advice_.size() == kMaxNames && !advice_.contains(name)) {
    advice_.erase(std::ranges::min_element(
        advice_, {}, [](const auto& entry) { return entry.second.lost_hits + entry.second.differed; }));
  }
  CacheAdvice& advice = advice_.try_emplace(name, CacheAdvice{name.first, name.second}).first->second;
  advice.bypasses = part.bypasses;
  advice.lost_hits += is_lost_hit ? 1 : 0;
  if (value_differs) ++(is_same_body ? advice.same : advice.differed);
}

void CacheAdvisor::add_to(std::vector<CacheAdvice>& advice) const {
  const std::lock_guard lock(mutex_);
  for (const auto& entry : advice_) {
    const CacheAdvice& own = entry.second;
    const auto listed = std::ranges::find_if(
        advice, [&](const CacheAdvice& each) { return each.kind == own.kind && each.name == own.name; });
    if (listed == advice.end()) {
      advice.push_back(own);
      continue;
    }
    listed->lost_hits += own.lost_hits;
    listed->same += own.same;
    listed->differed += own.differed;
  }
  std::ranges::stable_sort(advice, std::greater<>{}, &CacheAdvice::lost_hits);
}

}  // namespace bloomgate::gateway
