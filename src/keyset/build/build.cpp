#include "keyset/build/build.hpp"

#include <algorithm>
#include <unordered_map>

#include "base/random.hpp"
#include "filter/sizing.hpp"

namespace bloomgate::keyset {
namespace {

constexpr std::uint64_t kLeastHeadroom = 10'000;
constexpr std::uint64_t kLeastLitter = 1000;

std::uint64_t next_generation() {
  static std::atomic<std::uint64_t> last{0};
  return ++last;
}

}  // namespace

Build::Build(const filter::Shape& shape, std::uint64_t capacity)
    : filter(shape), capacity(capacity), generation(next_generation()) {}

filter::Shape Build::shape_for(const KeySetSpec& spec, std::uint64_t capacity) {
  return {spec.filter, filter::blocks_for(capacity, spec.false_positive_rate), secret_random()};
}

std::uint64_t Build::capacity_for(std::uint64_t rows) {
  return rows + std::max(rows / 4, kLeastHeadroom);
}

void Build::apply(std::span<const postgres::Change* const> changes) {
  if (filter.shape().kind == FilterKind::plain) {
    for (const auto* change : changes) filter.prefetch(change->key);
    for (const auto* change : changes) apply(change->key, change->count);
    return;
  }
  // Netting first keeps a key that comes and goes from saturating its counters.
  std::unordered_map<std::string_view, int> net;
  for (const auto* change : changes) net[change->key] += change->count;
  for (const auto& [key, count] : net) {
    if (count > 0) apply(key, count);
  }
  for (const auto& [key, count] : net) {
    if (count < 0) apply(key, count);
  }
}

void Build::apply(std::string_view key, int count) {
  for (; count > 0; --count) {
    filter.add(key);
    gained.add();
  }
  for (; count < 0; ++count) {
    filter.remove(key);
    lost.add();
  }
}

bool Build::is_overfull(double target_rate) {
  if (gained.value() > gained_when_measured_ + capacity / 100) {
    gained_when_measured_ = gained.value();
    overfull_ = gained.value() > capacity && filter.usage().false_positive_rate > 2 * target_rate;
  }
  return overfull_;
}

bool Build::is_littered() const {
  return filter.shape().kind == FilterKind::plain && lost.value() > std::max(kLeastLitter, capacity / 5);
}

}  // namespace bloomgate::keyset
