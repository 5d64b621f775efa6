#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>

#include "postgres/source.hpp"

// Keys as PostgreSQL writes and reads them. No I/O.
namespace bloomgate::postgres {

// Appends a line of COPY's text format with its escapes undone, and `separator` in place of the tabs between fields.
void append_unescaped(std::string& out, std::string_view line, char separator = kKeySeparator);

// Whether a column of this type can have a value with just this text.
bool is_canonical(std::string_view part, KeyType type);

// Gives the key that starts at `from` the one spelling of all that its columns take for equal: char(n) loses its final
// spaces, and citext its capitals. For citext that holds only if the result is ASCII, since the rest is the locale's.
void normalize_key(std::string& text, std::span<const KeyType> types, std::size_t from = 0);

bool is_ascii(std::string_view text);

std::string key_of(std::span<const std::string> parts);

// The widest SQL type of its kind, so that a value beyond a column's range is just not found.
constexpr std::string_view widest_type(KeyType type) {
  constexpr std::array<std::string_view, 5> kNames{"bigint", "uuid", "text", "bpchar", "citext"};
  return kNames.at(static_cast<std::size_t>(type));
}

}  // namespace bloomgate::postgres
