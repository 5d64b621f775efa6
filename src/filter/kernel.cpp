#include "filter/kernel.hpp"

#include <array>
#include <atomic>
#include <bit>

#include "filter/sizing.hpp"

// The vector code reads and writes a whole block at once. That is sound on x86, where aligned 32-bit lanes do not
// tear, but ThreadSanitizer cannot know it.
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define BLOOMGATE_AVX2
#include <immintrin.h>
#endif

namespace bloomgate::filter {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;
constexpr unsigned kHalf = kLanes / 2;
constexpr int kCellShift = 32 - std::countr_zero(kCellsPerLane);

// Arbitrary odd numbers. A lane's cell is the top of the product of its multiplier and 32 bits of hash.
alignas(32) constexpr std::array<std::uint32_t, kHalf> kMultipliers{0x6b8f3a4d, 0xc2d41e97, 0x39a7c5f1, 0x8e51b62b,
                                                                    0x57e3908f, 0xb1296dc5, 0xe4bd7a33, 0x2dc6f459};

// The hash's high bits chose the block, so the second half of the lanes gets them only after mixing.
std::uint32_t bits_for_half(std::uint64_t hash, unsigned half) {
  return static_cast<std::uint32_t>(half == 0 ? hash : (hash * 0x9e3779b97f4a7c15) >> 32);
}

unsigned cell_of(std::uint64_t hash, unsigned lane) {
  return (bits_for_half(hash, lane / kHalf) * kMultipliers[lane % kHalf]) >> kCellShift;
}

namespace bits {

std::atomic_ref<std::uint32_t> word(char* block, unsigned lane) {
  return std::atomic_ref(reinterpret_cast<std::uint32_t*>(block)[lane]);
}

void add(char* block, std::uint64_t hash) {
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    word(block, lane).store(word(block, lane).load(kRelaxed) | 1U << cell_of(hash, lane), kRelaxed);
  }
}

void remove(char*, std::uint64_t) {}

bool may_contain(char* block, std::uint64_t hash) {
  std::uint32_t all = 1;
  for (unsigned lane = 0; lane < kLanes; ++lane) all &= word(block, lane).load(kRelaxed) >> cell_of(hash, lane);
  return all != 0;
}

unsigned cells_in_use(char* block, unsigned lane) {
  return std::popcount(word(block, lane).load(kRelaxed));
}

}  // namespace bits

#ifdef BLOOMGATE_AVX2
namespace avx2 {

[[gnu::target("avx2")]] inline __m256i mask(std::uint64_t hash, unsigned half) {
  const __m256i products = _mm256_mullo_epi32(_mm256_set1_epi32(static_cast<int>(bits_for_half(hash, half))),
                                              _mm256_load_si256(reinterpret_cast<const __m256i*>(kMultipliers.data())));
  return _mm256_sllv_epi32(_mm256_set1_epi32(1), _mm256_srli_epi32(products, kCellShift));
}

[[gnu::target("avx2")]] void add(char* block, std::uint64_t hash) {
  auto* halves = reinterpret_cast<__m256i*>(block);
  halves[0] = _mm256_or_si256(halves[0], mask(hash, 0));
  halves[1] = _mm256_or_si256(halves[1], mask(hash, 1));
}

[[gnu::target("avx2")]] bool may_contain(char* block, std::uint64_t hash) {
  const auto* halves = reinterpret_cast<const __m256i*>(block);
  const __m256i missing =
      _mm256_or_si256(_mm256_andnot_si256(halves[0], mask(hash, 0)), _mm256_andnot_si256(halves[1], mask(hash, 1)));
  return _mm256_testz_si256(missing, missing) != 0;
}

}  // namespace avx2
#endif

namespace counters {

constexpr unsigned kSaturated = 15;

// Two share a byte.
class Counter {
 public:
  Counter(char* block, unsigned lane, unsigned cell)
      : byte_(reinterpret_cast<unsigned char*>(block)[(lane * kCellsPerLane + cell) / 2]), shift_(cell % 2 * 4) {}

  unsigned value() const { return byte_.load(kRelaxed) >> shift_ & kSaturated; }
  void step(int by) { byte_.store(static_cast<unsigned char>(byte_.load(kRelaxed) + by * (1 << shift_)), kRelaxed); }

 private:
  std::atomic_ref<unsigned char> byte_;
  unsigned shift_;
};

void add(char* block, std::uint64_t hash) {
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    Counter counter(block, lane, cell_of(hash, lane));
    if (counter.value() != kSaturated) counter.step(+1);
  }
}

// A saturated counter has lost count, so it must stay.
void remove(char* block, std::uint64_t hash) {
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    Counter counter(block, lane, cell_of(hash, lane));
    if (counter.value() != kSaturated && counter.value() != 0) counter.step(-1);
  }
}

bool may_contain(char* block, std::uint64_t hash) {
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    if (Counter(block, lane, cell_of(hash, lane)).value() == 0) return false;
  }
  return true;
}

unsigned cells_in_use(char* block, unsigned lane) {
  unsigned used = 0;
  for (unsigned cell = 0; cell < kCellsPerLane; ++cell) used += Counter(block, lane, cell).value() != 0 ? 1 : 0;
  return used;
}

}  // namespace counters
}  // namespace

const Kernel& kernel_for(Kind kind, [[maybe_unused]] Code code) {
  static constexpr Kernel kCounting{kCellsPerBlock / 2, counters::add, counters::remove, counters::may_contain,
                                    counters::cells_in_use};
  static constexpr Kernel kPortable{kCellsPerBlock / 8, bits::add, bits::remove, bits::may_contain, bits::cells_in_use};
  if (kind == Kind::counting) return kCounting;
#ifdef BLOOMGATE_AVX2
  static constexpr Kernel kAvx2{kCellsPerBlock / 8, avx2::add, bits::remove, avx2::may_contain, bits::cells_in_use};
  if (code == Code::fastest && __builtin_cpu_supports("avx2")) return kAvx2;
#endif
  return kPortable;
}

}  // namespace bloomgate::filter
