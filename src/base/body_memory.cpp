#include "base/body_memory.hpp"

#include <algorithm>
#include <atomic>

namespace bloomgate::body_memory {
namespace {

std::atomic<std::int64_t> allowance{INT64_MAX};
std::atomic<std::int64_t> total{0};

std::int64_t counted(std::size_t bytes) {
  return bytes > kUncountedBytes ? static_cast<std::int64_t>(bytes) : 0;
}

}  // namespace

void set_allowance(std::size_t bytes) {
  allowance = static_cast<std::int64_t>(bytes);
}

std::size_t used() {
  return static_cast<std::size_t>(std::max<std::int64_t>(total, 0));
}

std::size_t excess() {
  return static_cast<std::size_t>(std::max<std::int64_t>(static_cast<std::int64_t>(used()) - allowance, 0));
}

bool has_room(std::size_t bytes) {
  return counted(bytes) == 0 || total + counted(bytes) <= allowance;
}

Charge::Charge(std::size_t bytes) : bytes_(counted(bytes)) {
  if (bytes_ != 0) total += bytes_;
}

Charge::~Charge() {
  if (bytes_ != 0) total -= bytes_;
}

bool Charge::try_raise_to(std::size_t bytes) {
  const std::int64_t more = counted(bytes) - bytes_;
  if (more <= 0) return true;
  std::int64_t seen = total;
  do {
    if (seen + more > allowance) return false;
  } while (!total.compare_exchange_weak(seen, seen + more));
  bytes_ += more;
  return true;
}

Charge Charge::credit() const {
  Charge opposite;
  opposite.bytes_ = -bytes_;
  if (bytes_ != 0) total -= bytes_;
  return opposite;
}

}  // namespace bloomgate::body_memory
