#include "filter/filter.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <new>

#include "filter/kernel.hpp"
#include "filter/sizing.hpp"

namespace bloomgate::filter {
namespace {

constexpr std::size_t kCacheLine = 64;
constexpr std::size_t kLookAhead = 32;  // about as many misses as a core keeps in flight
constexpr std::uint64_t kSampledBlocks = 8192;

// Zeroed and page-aligned. Huge pages spare each lookup a TLB miss, which costs as much as the cache miss.
char* map_cells(std::size_t size) {
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  madvise(memory, size, MADV_HUGEPAGE);
  return static_cast<char*>(memory);
}

}  // namespace

Filter::Filter(const Shape& shape, Code code)
    : shape_(shape),
      kernel_(kernel_for(shape.kind, code)),
      block_bytes_(kernel_.block_bytes),
      cells_(map_cells(shape.blocks * block_bytes_)) {}

Filter::~Filter() {
  munmap(cells_, bytes().size());
}

char* Filter::block_of(std::uint64_t hash) const {
  const auto index = static_cast<std::uint64_t>(static_cast<__uint128_t>(hash) * shape_.blocks >> 64);
  return cells_ + index * block_bytes_;
}

void Filter::add(std::string_view key) {
  const std::uint64_t hash = hash64(key, shape_.seed);
  kernel_.add(block_of(hash), hash);
}

void Filter::remove(std::string_view key) {
  const std::uint64_t hash = hash64(key, shape_.seed);
  kernel_.remove(block_of(hash), hash);
}

bool Filter::may_contain(std::string_view key) const {
  const std::uint64_t hash = hash64(key, shape_.seed);
  return kernel_.may_contain(block_of(hash), hash);
}

void Filter::prefetch(std::string_view key) const {
  __builtin_prefetch(block_of(hash64(key, shape_.seed)));
}

// Visits each key's block some time after asking for it.
template <class Visit>
void Filter::for_each_block(std::span<const std::string_view> keys, Visit visit) const {
  std::array<std::uint64_t, kLookAhead> hashes{};
  for (std::size_t i = 0; i < keys.size() + kLookAhead; ++i) {
    std::uint64_t& hash = hashes[i % kLookAhead];
    if (i >= kLookAhead) visit(i - kLookAhead, block_of(hash), hash);
    if (i >= keys.size()) continue;
    hash = hash64(keys[i], shape_.seed);
    const char* block = block_of(hash);
    for (std::size_t line = 0; line < block_bytes_; line += kCacheLine) __builtin_prefetch(block + line);
  }
}

void Filter::add(std::span<const std::string_view> keys) {
  for_each_block(keys, [add = kernel_.add](std::size_t, char* block, std::uint64_t hash) { add(block, hash); });
}

void Filter::may_contain(std::span<const std::string_view> keys, std::span<bool> results) const {
  for_each_block(keys, [results, test = kernel_.may_contain](std::size_t i, char* block, std::uint64_t hash) {
    results[i] = test(block, hash);
  });
}

Usage Filter::usage() const {
  // Keys land at random, so the first blocks are as fair a sample as any.
  const std::uint64_t sampled = std::min(shape_.blocks, kSampledBlocks);
  Usage sum;
  for (std::uint64_t block = 0; block < sampled; ++block) {
    double passes = 1;
    for (unsigned lane = 0; lane < kLanes; ++lane) {
      const double fill =
          static_cast<double>(kernel_.cells_in_use(cells_ + block * block_bytes_, lane)) / kCellsPerLane;
      sum.fill += fill / kLanes;
      passes *= fill;
    }
    sum.false_positive_rate += passes;
  }
  return {sum.fill / static_cast<double>(sampled), sum.false_positive_rate / static_cast<double>(sampled)};
}

}  // namespace bloomgate::filter
