#include "gateway/route_counters.hpp"

namespace bloomgate::gateway {
namespace {

constexpr std::size_t kMaxHeaderNames = 32;
constexpr std::size_t kMaxHeaderNameBytes = 48;
constexpr std::size_t kMaxDisagreements = 20;

template <class Counts>
std::uint64_t& count_of_header(Counts& counts, const std::string& name) {
  const bool fits = counts.size() < kMaxHeaderNames || counts.contains(name);
  return counts[fits ? name : "other"];
}

}  // namespace

void RouteCounters::note_bypass(std::string_view reason, std::string_view header) {
  const std::lock_guard lock(mutex_);
  ++bypasses_[reason];
  if (!header.empty()) ++count_of_header(bypassing_headers_, to_lower(header.substr(0, kMaxHeaderNameBytes)));
}

void RouteCounters::note(Disagreement disagreement) {
  const std::lock_guard lock(mutex_);
  disagreements_.push_back(std::move(disagreement));
  if (disagreements_.size() > kMaxDisagreements) disagreements_.pop_front();
}

void RouteCounters::add_to(RouteStatus& status) const {
  status.traffic.add(traffic);
  const std::lock_guard lock(mutex_);
  for (const auto& [reason, count] : bypasses_) status.bypasses[std::string(reason)] += count;
  for (const auto& [name, count] : bypassing_headers_) count_of_header(status.bypassing_headers, name) += count;
  auto& all = status.disagreements;
  all.insert(all.end(), disagreements_.begin(), disagreements_.end());
  std::ranges::sort(all, std::greater<>{}, &Disagreement::time);
  all.resize(std::min(all.size(), kMaxDisagreements));
}

}  // namespace bloomgate::gateway
