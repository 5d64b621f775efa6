#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/counter.hpp"
#include "filter/filter.hpp"
#include "keyset/spec.hpp"
#include "postgres/feed.hpp"

namespace bloomgate::keyset {

// One filter, with what is known of how it came to be. It has one writer at a time: a builder, then the poller.
class Build {
 public:
  Build(const filter::Shape& shape, std::uint64_t capacity);

  // With a new seed.
  static filter::Shape shape_for(const KeySetSpec& spec, std::uint64_t capacity);
  // With room to grow.
  static std::uint64_t capacity_for(std::uint64_t rows);

  // Applies whole transactions' changes. Readers meanwhile miss no key that is there before or after.
  void apply(std::span<const postgres::Change* const> changes);

  // Applies one change. A counting filter must get a batch's gains before its losses.
  void apply(std::string_view key, int count);

  std::uint64_t rows() const { return gained.value() - lost.value(); }

  // Whether the estimated false-positive rate has passed twice the target. Safe from any thread.
  bool is_overfull(double target_rate);
  // Whether a plain filter holds many keys that are gone.
  bool is_littered() const;

  filter::Filter filter;
  const std::uint64_t capacity;
  const std::uint64_t generation;
  Counter gained;  // rows, those loaded included
  Counter lost;

  // How far it has come, while the poller does not follow it. Empty after a catch-up that failed halfway.
  postgres::Cursor cursor;

  // These are fixed before it is swapped in.
  std::vector<std::uint64_t> fingerprints;
  std::vector<postgres::KeyType> key_types;
  std::vector<std::string> sample;
  std::uint64_t epoch = 0;
  std::uint64_t scan_clock = 0;      // of the snapshot that its keys were read from
  std::uint64_t verified_clock = 0;  // of the snapshot that it was verified against
  WallTime scanned_at;
  Instant begun;  // just before its scan, if that was made here

 private:
  std::atomic<std::uint64_t> gained_when_measured_{0};
  std::atomic<bool> overfull_{false};
};

}  // namespace bloomgate::keyset
