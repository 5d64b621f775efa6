#include "gateway/route_counters.hpp"

namespace bloomgate::gateway {
namespace {

constexpr std::size_t kMaxHeaderNames = 32;
constexpr std::size_t kMaxHeaderNameBytes = 48;
constexpr std::size_t kMaxListed = 20;

template <class Finding>
void keep_latest(std::vector<Finding>& latest, const std::vector<Finding>& more) {
  latest.insert(latest.end(), more.begin(), more.end());
  std::ranges::sort(latest, std::greater<>{}, &Finding::time);
  latest.resize(std::min(latest.size(), kMaxListed));
}

template <class Counts>
std::uint64_t& count_of_header(Counts& counts, const std::string& name) {
  const bool fits = counts.size() < kMaxHeaderNames || counts.contains(name);
  return counts[fits ? name : "other"];
}

}  // namespace

void RouteCounters::note_bypass(std::string_view reason, std::string_view header) {
  const std::lock_guard lock(mutex_);
  ++bypasses_[reason];
  if (reason == "header") ++count_of_header(bypassing_headers_, to_lower(header.substr(0, kMaxHeaderNameBytes)));
}

void RouteCounters::note(Disagreement disagreement) {
  const std::lock_guard lock(mutex_);
  keep_latest(disagreements_, {std::move(disagreement)});
}

void RouteCounters::note(OutdatedHit hit) {
  const std::lock_guard lock(mutex_);
  keep_latest(outdated_hits_, {std::move(hit)});
}

void RouteCounters::add_to(RouteStatus& status) const {
  status.traffic.add(traffic);
  const std::lock_guard lock(mutex_);
  for (const auto& [reason, count] : bypasses_) status.bypasses[std::string(reason)] += count;
  for (const auto& [name, count] : bypassing_headers_) count_of_header(status.bypassing_headers, name) += count;
  keep_latest(status.disagreements, disagreements_);
  keep_latest(status.outdated_hits, outdated_hits_);
}

}  // namespace bloomgate::gateway
