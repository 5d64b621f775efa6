#pragma once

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

std::string key_of(std::span<const std::string> parts);

// The widest SQL type of its kind, so that a value beyond a column's range is just not found.
constexpr std::string_view widest_type(KeyType type) {
  return type == KeyType::integer ? "bigint" : type == KeyType::uuid ? "uuid" : "text";
}

}  // namespace bloomgate::postgres
