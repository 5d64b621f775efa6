#include "keyset/follow/change_index.hpp"

#include <new>

#include "base/hash.hpp"
#include "base/random.hpp"

namespace bloomgate::keyset {
namespace {

template <class Number>
void raise_to(Number& stored, Number value) {
  const std::atomic_ref current(stored);
  Number seen = current.load(std::memory_order_relaxed);
  while (seen < value && !current.compare_exchange_weak(seen, value)) {
  }
}

}  // namespace

void LastChange::raise(std::uint64_t clock, Instant learned) {
  raise_to(clock_, clock);
  raise_to(learned_, learned.time_since_epoch().count());
}

ChangeIndex::ChangeIndex(std::uint64_t epoch)
    : epoch_(epoch), seed_(secret_random()), slots_(static_cast<LastChange*>(std::calloc(kSlots, sizeof(LastChange)))) {
  if (!slots_) throw std::bad_alloc();
}

std::uint64_t ChangeIndex::hash(std::string_view key) const {
  return hash64(key, seed_);
}

}  // namespace bloomgate::keyset
