#include "gateway/not_found/not_found_cache.hpp"

namespace bloomgate::gateway {
namespace {

constexpr std::size_t kManyExceptions = 20;

}  // namespace

RecalledNotFound NotFoundCache::Reader::recall(const ClientProfile& profile, std::string_view key, Instant now,
                                               bool will_review) {
  if (exceptions().contains(key)) return {NotFoundState::exception};
  if (exceptions().size() >= kManyExceptions) return {NotFoundState::many_exceptions};
  if (!needs_probes_) return {NotFoundState::known};

  const ProbeCache::Record* record = variant(profile);
  if (record == nullptr) {
    record = site(profile);
    if (record == nullptr) return {NotFoundState::unknown};
    if (record->answer) {
      record->last_used = now;
      return {NotFoundState::known_for_site, &*record->answer};
    }
  }
  const bool is_due = will_review && record->use_and_check_if_due(now);
  if (!record->answer) return {NotFoundState::refused, nullptr, is_due};
  return {NotFoundState::known, &*record->answer, is_due};
}

std::string NotFoundCache::Reader::why_refused(const ClientProfile& profile) {
  const ProbeCache::Record* record = variant(profile);
  if (record == nullptr) record = site(profile);
  return record == nullptr ? std::string() : record->why_not;
}

bool NotFoundCache::keep_exception(const std::string& key, const ClientProfile& profile, Instant now) {
  const std::lock_guard lock(mutex_);
  auto exceptions = std::make_shared<Exceptions>(*exceptions_.get());
  const bool is_new = exceptions->insert_or_assign(key, Exception{profile, now + ProbeCache::kReviewAfter}).second;
  exceptions_.set(std::move(exceptions));
  return is_new;
}

void NotFoundCache::drop_exception(const std::string& key) {
  const std::lock_guard lock(mutex_);
  if (!exceptions_.get()->contains(key)) return;
  auto exceptions = std::make_shared<Exceptions>(*exceptions_.get());
  exceptions->erase(key);
  exceptions_.set(std::move(exceptions));
}

std::string NotFoundCache::why_not_protecting() const {
  if (exception_count() >= kManyExceptions) return "the origin serves many keys that the table lacks; see extra_keys";
  std::string why_not;
  const auto records = sites.records().get();
  for (const auto& [name, record] : *records) {
    if (record->answer) return {};
    why_not = record->why_not;
  }
  return why_not;
}

}  // namespace bloomgate::gateway
