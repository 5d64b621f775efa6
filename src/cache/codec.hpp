#pragma once

#include <string>

#include "cache/entry.hpp"

// How responses and null entries are written in Redis.
namespace bloomgate::cache {

// `seal` seeds the checksum, so that an entry is readable only in the place that it was written for.
std::string encode(const Entry& entry, std::uint64_t writer, std::uint64_t seal);

struct Decoded {
  EntryPtr entry;  // null if the bytes are damaged, or of another version
  std::uint64_t writer = 0;
};

// The bytes become the entry's storage.
Decoded decode(std::string bytes, std::uint64_t seal);

}  // namespace bloomgate::cache
