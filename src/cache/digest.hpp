#pragma once

#include <initializer_list>
#include <string_view>

#include "base/hash.hpp"

namespace bloomgate::cache {

// The SHA-256 of the parts, joined. It keeps one OpenSSL context for each thread, which a one-shot call would look up
// under a lock and build anew each time.
Digest digest_of(std::initializer_list<std::string_view> parts);

template <class Value>
std::string_view bytes_of(const Value& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

}  // namespace bloomgate::cache
