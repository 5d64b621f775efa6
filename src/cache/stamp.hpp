#pragma once

#include <cstdint>

namespace bloomgate::cache {

// What was known of the database before a fill began.
struct Stamp {
  std::uint64_t lineage = 0;  // a hash of the feed's epoch and the tables' fingerprints; zero: nothing was known
  std::uint64_t clock = 0;    // orders the snapshots of one lineage
};

}  // namespace bloomgate::cache
