#pragma once

#include <cstddef>

#include "base/clock.hpp"
#include "base/token_bucket.hpp"

namespace bloomgate::keyset {

// Decides when polls may start: within a budget, and overlapping where the database is far enough away for that to
// shorten a request's wait. It does no I/O, and belongs to one thread.
class Pacer {
 public:
  explicit Pacer(double polls_per_second);

  // `sharers` is how many requests the polls since the last start have released.
  void note_start(Instant now, std::size_t sharers);
  // `overlapped` says whether an earlier poll was unanswered when this one started.
  void note_answer(Duration took, bool overlapped);

  // How long until the budget allows another poll.
  Duration rest(Instant now) const { return bucket_.wait(budget_, now); }

  // How many polls may be unanswered at once, and when the next of them may start.
  std::size_t depth() const { return depth_; }
  Instant next_overlap(Instant now) const;

  // What a poll takes when it has the connection to itself. One stall does not count.
  Duration round_trip() const { return round_trip_; }

 private:
  const double polls_per_second_;
  Rate budget_;
  TokenBucket bucket_;
  Instant last_start_;
  Duration last_took_ = 0s;
  Duration round_trip_ = 0s;
  std::size_t depth_ = 1;
  int polls_until_overlap_ = 0;
};

}  // namespace bloomgate::keyset
