#pragma once

#include <xxhash.h>

#include <cstdint>
#include <memory>
#include <new>
#include <string_view>

namespace bloomgate::gateway {

// A hash of a body, which is the same however the body came in parts.
class BodyHash {
 public:
  BodyHash() {
    if (!state_) throw std::bad_alloc();
    XXH64_reset(state_.get(), 0);
  }

  void add(std::string_view part) { XXH64_update(state_.get(), part.data(), part.size()); }
  std::uint64_t value() const { return XXH64_digest(state_.get()); }

  static std::uint64_t of(std::string_view body) { return XXH64(body.data(), body.size(), 0); }

 private:
  std::unique_ptr<XXH64_state_t, decltype(&XXH64_freeState)> state_{XXH64_createState(), XXH64_freeState};
};

}  // namespace bloomgate::gateway
