#pragma once

#include <cstddef>
#include <cstdint>

#include "filter/filter.hpp"

namespace bloomgate::filter {

// The work within one block. What it writes is a stored format: filters are shared between machines.
struct Kernel {
  std::size_t block_bytes;
  void (*add)(char* block, std::uint64_t hash);
  void (*remove)(char* block, std::uint64_t hash);
  bool (*may_contain)(char* block, std::uint64_t hash);
  unsigned (*cells_in_use)(char* block, unsigned lane);
};

const Kernel& kernel_for(Kind kind, Code code);

}  // namespace bloomgate::filter
