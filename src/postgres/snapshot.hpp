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
    take_until(text, ':');
    xmax_ = take_number(text, ':');
    while (!text.empty()) open_.push_back(take_number(text, ','));
  }

  bool sees(std::uint64_t xid) const { return xid < xmax_ && !std::ranges::binary_search(open_, xid); }
  // As bloomgate.clock().
  std::uint64_t clock() const { return xmax_ - open_.size(); }

 private:
  static std::uint64_t take_number(std::string_view& text, char separator) {
    return parse_number<std::uint64_t>(take_until(text, separator)).value_or(0);
  }

  std::uint64_t xmax_ = 0;
  std::vector<std::uint64_t> open_;
};

}  // namespace bloomgate::postgres
