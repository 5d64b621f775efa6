#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

// The process's count of large bodies that lie outside the memory tier: those being fetched or copied, and those that
// were evicted while a client still reads them. Safe from any thread.
namespace bloomgate::body_memory {

// A body of up to this size counts as part of its connection: it is neither counted nor refused.
constexpr std::size_t kUncountedBytes = std::size_t{64} << 10;

// There is no limit until this is called.
void set_allowance(std::size_t bytes);

std::size_t used();
// How far used() is above the allowance. The memory tier shrinks by as much.
std::size_t excess();
bool has_room(std::size_t bytes);

// Counts some bytes for as long as it lives.
class Charge {
 public:
  Charge() = default;
  // For memory that is already taken.
  explicit Charge(std::size_t bytes);
  ~Charge();
  Charge(Charge&& other) noexcept : bytes_(std::exchange(other.bytes_, 0)) {}
  Charge& operator=(Charge&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }

  // Raises the charge to `bytes`. False, with no change, if the allowance has no room for that.
  [[nodiscard]] bool try_raise_to(std::size_t bytes);

  // Cancels this charge while the result lives. For a holder that has a budget of its own.
  Charge credit() const;

 private:
  std::int64_t bytes_ = 0;
};

}  // namespace bloomgate::body_memory
