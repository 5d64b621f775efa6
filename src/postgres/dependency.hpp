#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "postgres/source.hpp"

namespace bloomgate::postgres {

// An entry of depends_on: further rows that an answer reads.
struct Dependency {
  Source source;  // without columns: the whole table
  Source from;    // where the columns' values come from; without a table, they hold the route's key

  bool is_join() const { return !from.table.empty(); }
  bool operator==(const Dependency&) const = default;
};

// Past this many values, an answer depends on the whole table, and on the tables that are joined to it.
constexpr std::size_t kMaxJoinedValues = 500;

// The values that one key's answer looks for in a joined table, whether or not a row has them.
struct JoinedValues {
  std::vector<std::string> values;  // as keys
  bool is_whole_table = false;
};

}  // namespace bloomgate::postgres
