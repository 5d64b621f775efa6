#include "keyset/ledger.hpp"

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

void Mark::raise(std::uint64_t clock, Instant learned) {
  raise_to(clock_, clock);
  raise_to(learned_, learned.time_since_epoch().count());
}

Ledger::Ledger(std::uint64_t epoch)
    : epoch_(epoch), seed_(secret_random()), slots_(static_cast<Mark*>(std::calloc(kSlots, sizeof(Mark)))) {
  if (!slots_) throw std::bad_alloc();
}

std::uint64_t Ledger::hash(std::string_view key) const {
  return hash64(key, seed_);
}

}  // namespace bloomgate::keyset
