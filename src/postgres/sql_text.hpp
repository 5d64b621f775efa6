#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

// Turns users' text into SQL that means that text and nothing else. No I/O; bad input throws SetupError.
namespace bloomgate::postgres {

std::string literal(std::string_view text);
std::string identifier(std::string_view name);
// A literal of array syntax, to be cast to the type wanted.
std::string array_literal(std::span<const std::string> items);
std::string join(std::span<const std::string> items, std::string_view separator);

// People write Products both for "Products" and for products. The first is looked for first.
struct Spellings {
  std::string as_typed;
  std::string folded;
};

// Quoted, for to_regclass().
Spellings table_spellings(std::string_view name);
// Bare, to compare with attname.
Spellings column_spellings(std::string_view name);

// A user's query or condition, in parentheses, with $1, $2... replaced by `parameters`.
// Refuses what would reach outside the parentheses. `what` names it in errors.
std::string enclose(std::string_view sql, std::span<const std::string> parameters, std::string_view what);

}  // namespace bloomgate::postgres
