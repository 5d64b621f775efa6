#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <vector>

#include "base/text.hpp"

namespace bloomgate::postgres {

// A pg_snapshot, from its text "xmin:xmax:open,open". An empty text sees nothing.
class Snapshot {
 public:
  explicit Snapshot(std::string_view text) {
    xmin_ = take_number(text, ':');
    xmax_ = take_number(text, ':');
    while (!text.empty()) open_.push_back(take_number(text, ','));
  }

  bool sees(std::uint64_t xid) const { return xid < xmax_ && !std::ranges::binary_search(open_, xid); }
  std::uint64_t xmin() const { return xmin_; }
  // How many transactions, from the oldest open one on, it has a view of.
  std::uint64_t span() const { return xmax_ - xmin_; }
  // As bloomgate.clock().
  std::uint64_t clock() const { return xmax_ - open_.size(); }

 private:
  static std::uint64_t take_number(std::string_view& text, char separator) {
    return parse_number<std::uint64_t>(take_until(text, separator)).value_or(0);
  }

  std::uint64_t xmin_ = 0;
  std::uint64_t xmax_ = 0;
  std::vector<std::uint64_t> open_;
};

}  // namespace bloomgate::postgres
