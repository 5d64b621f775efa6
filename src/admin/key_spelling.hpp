#pragma once

#include <span>
#include <string>
#include <string_view>

#include "postgres/source.hpp"

namespace bloomgate::admin {

enum class Spelling {
  understood,
  impossible,  // no row can have it: an integer beyond 64 bits, or text with a NUL
  unclear,     // somebody might read it as a key that exists, such as 1e3 or 0x10
};

// Appends the key as filters hold it. Callers of the admin API name a value, not a URL, so 007 is 7 here, and a UUID
// may be in capitals, in braces or without dashes. What is appended means nothing unless the key is understood.
Spelling append_canonical_key(std::span<const std::string_view> parts, std::span<const postgres::KeyType> types,
                              std::string& out);

// "integer", or "integer, text" for two columns.
std::string describe(std::span<const postgres::KeyType> types);

}  // namespace bloomgate::admin
