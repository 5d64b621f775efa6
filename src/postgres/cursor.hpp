#pragma once

#include <cstdint>
#include <string>

namespace bloomgate::postgres {

// A point in the database's history. Cursors of different epochs cannot be compared.
struct Cursor {
  std::uint64_t epoch = 0;  // random for each life of the log; 0: none, so nothing can be followed
  std::string snapshot;     // a pg_snapshot; empty: before everything
  std::uint64_t clock = 0;  // the later of two snapshots has the greater clock

  bool operator==(const Cursor&) const = default;
};

}  // namespace bloomgate::postgres
