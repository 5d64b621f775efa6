#pragma once

#include <array>
#include <vector>

#include "cache/memory_tier.hpp"

namespace bloomgate::cache {

// One thread's shortcut to the items of a tier that it used lately. A hit here takes no lock and changes no reference
// count. The items that it holds stay allocated after their eviction, until it sweeps.
class FrontTable {
 public:
  explicit FrontTable(MemoryTier& tier);

  // The reference is valid until the next call of either function.
  const EntryPtr& find(Place place, const http::Request* request);
  void sweep();

 private:
  static constexpr std::size_t kWays = 4;

  struct Set {
    std::array<std::uint32_t, kWays> tags{};
    std::array<std::shared_ptr<Item>, kWays> items;
  };

  void sweep_if_much_was_removed(const Entry& added);

  MemoryTier& tier_;
  std::vector<Set> sets_;
  std::size_t next_victim_ = 0;
  std::size_t added_bytes_ = 0;
  std::uint64_t swept_at_ = 0;  // the tier's removed_bytes()
  const EntryPtr none_;
};

}  // namespace bloomgate::cache
