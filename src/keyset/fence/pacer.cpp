#include "keyset/fence/pacer.hpp"

#include <algorithm>
#include <utility>

namespace bloomgate::keyset {
namespace {

constexpr double kBurst = 16;
// When more requests than this share each poll, polls slow to as little as half their rate. That is a flood, and CPU
// then matters more than half a millisecond.
constexpr double kCrowd = 32;
constexpr Duration kNearby = 1ms;
constexpr std::size_t kMaxDepth = 6;
constexpr int kPollsBetweenTries = 20;

}  // namespace

Pacer::Pacer(double polls_per_second) : polls_per_second_(polls_per_second), budget_{polls_per_second, kBurst} {}

void Pacer::note_start(Instant now, std::size_t sharers) {
  bucket_.take(budget_, now);
  const double slowdown = std::clamp(static_cast<double>(sharers) / kCrowd, 1.0, 2.0);
  // A burst then covers the same stretch of time, so that changing the rate neither grants nor takes tokens.
  budget_ = {polls_per_second_ / slowdown, 1 + (kBurst - 1) / slowdown};
  last_start_ = now;
}

// Polls pass each other on a long wire, but queue at a slow server. Only their times tell which it is.
void Pacer::note_answer(Duration took, bool overlapped) {
  if (!overlapped) {
    round_trip_ = std::min(took, std::exchange(last_took_, took));
    polls_until_overlap_ = std::max(polls_until_overlap_ - 1, 0);
    if (round_trip_ < kNearby) {
      depth_ = 1;
    } else if (depth_ == 1 && polls_until_overlap_ == 0) {
      depth_ = 2;
    }
  } else if (took <= round_trip_ * 13 / 10) {
    depth_ = std::min(depth_ + 1, kMaxDepth);
  } else if (depth_ > 1 && --depth_ == 1) {
    polls_until_overlap_ = kPollsBetweenTries;
  }
}

Instant Pacer::next_overlap(Instant now) const {
  return std::max(last_start_ + round_trip_ / static_cast<int>(depth_), now + rest(now));
}

}  // namespace bloomgate::keyset
