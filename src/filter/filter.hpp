#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "base/hash.hpp"

namespace bloomgate::filter {

enum class Kind {
  plain,     // a bit in each cell
  counting,  // a 4-bit counter in each cell, so keys can be removed
};

// Both give the same bytes and the same answers.
enum class Code { fastest, portable };

struct Shape {
  Kind kind = Kind::plain;
  std::uint64_t blocks = 1;  // see blocks_for()
  std::uint64_t seed = 0;
};

struct Usage {
  double fill = 0;  // the share of cells in use
  double false_positive_rate = 0;
};

struct Kernel;

// A Bloom filter that touches one block for each key. One thread at a time may write, while any number read
// without locks. A reader sees a write once something else, such as a release store, has ordered the two.
class Filter {
 public:
  // Throws std::bad_alloc.
  explicit Filter(const Shape& shape, Code code = Code::fastest);
  ~Filter();
  Filter(const Filter&) = delete;
  Filter& operator=(const Filter&) = delete;

  void add(std::string_view key);
  bool may_contain(std::string_view key) const;
  void prefetch(std::string_view key) const;

  // These overlap their cache misses, which makes them several times faster on a large filter.
  void add(std::span<const std::string_view> keys);
  void may_contain(std::span<const std::string_view> keys, std::span<bool> results) const;

  // Undoes one add() of this key; removing one that was not added loses others. A plain filter ignores it,
  // and so does a counter that has reached 15.
  void remove(std::string_view key);

  // Read from at most 8,192 blocks, so it is quick at any size, and good to a few percent.
  Usage usage() const;

  const Shape& shape() const { return shape_; }
  // The cells, to be copied to or from a filter of the same shape while neither is written.
  std::span<char> bytes() const { return {cells_, shape_.blocks * block_bytes_}; }

 private:
  char* block_of(std::uint64_t hash) const;
  template <class Visit>
  void for_each_block(std::span<const std::string_view> keys, Visit visit) const;

  Shape shape_;
  const Kernel& kernel_;
  std::size_t block_bytes_;
  char* cells_;
};

}  // namespace bloomgate::filter
