#pragma once

#include <string>
#include <vector>

namespace bloomgate::postgres {

enum class KeyType {
  integer,
  uuid,
  text,
  padded_text,    // char(n)
  caseless_text,  // citext
};

constexpr bool is_text(KeyType type) {
  return type >= KeyType::text;
}

// A key is its columns' canonical texts joined by this, which no PostgreSQL text can hold.
constexpr char kKeySeparator = '\0';

// A table and the columns that hold a key in it, named as in the config.
struct Source {
  std::string table;
  std::vector<std::string> columns;  // none: only the fact of a change is wanted

  auto operator<=>(const Source&) const = default;  // NOLINT(modernize-use-nullptr): it misreads the generated code
};

}  // namespace bloomgate::postgres
