#pragma once

#include <cstdint>
#include <string>

#include "base/counter.hpp"

namespace bloomgate::cache {

// What was known of the database before a fill began.
struct Stamp {
  std::uint64_t lineage = 0;  // a hash of the feed's epoch and the tables' fingerprints; zero: nothing was known
  std::uint64_t clock = 0;    // orders the snapshots of one lineage
  std::string read_set;       // the joined rows that the answer reads, which only keyset/read_set.hpp understands
  mutable Counter confirmed;  // a later clock at which this process found none of the rows changed
};

}  // namespace bloomgate::cache
