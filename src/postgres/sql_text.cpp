#include "postgres/sql_text.hpp"

#include <fmt/format.h>

#include "base/error.hpp"
#include "base/text.hpp"

namespace bloomgate::postgres {
namespace {

constexpr auto npos = std::string_view::npos;

void refuse_nul(std::string_view text) {
  if (text.find('\0') != npos) throw SetupError("a name or query holds a NUL character, which PostgreSQL cannot take");
}

// The length of the quoted text that starts `sql`, or npos if it does not end.
std::size_t quoted_length(std::string_view sql, bool backslash_escapes) {
  for (std::size_t i = 1; i < sql.size(); ++i) {
    const bool doubled = sql[i] == sql[0] && i + 1 < sql.size() && sql[i + 1] == sql[0];
    if (doubled || (backslash_escapes && sql[i] == '\\')) {
      ++i;
    } else if (sql[i] == sql[0]) {
      return i + 1;
    }
  }
  return npos;
}

// Takes a quoted name, or a bare one up to the first of `ends`, from the front of `text`.
Spellings take_name(std::string_view& text, std::string_view ends) {
  if (!text.starts_with('"')) {
    const std::string_view bare = text.substr(0, text.find_first_of(ends));
    text.remove_prefix(bare.size());
    return {std::string(bare), to_lower(bare)};
  }
  const std::size_t length = quoted_length(text, false);
  if (length == npos) return {};
  std::string name;
  for (std::size_t i = 1; i + 1 < length; i += text[i] == '"' ? 2 : 1) name += text[i];
  text.remove_prefix(length);
  return {name, name};
}

std::size_t block_comment_length(std::string_view sql) {
  int depth = 0;
  for (std::size_t i = 0; i + 1 < sql.size(); ++i) {
    const std::string_view pair = sql.substr(i, 2);
    if (pair != "/*" && pair != "*/") continue;
    depth += pair == "/*" ? 1 : -1;
    ++i;
    if (depth == 0) return i + 1;
  }
  return npos;
}

bool is_word_character(char c) {
  return is_alphanumeric(c) || c == '_' || static_cast<unsigned char>(c) >= 0x80;
}

template <class Predicate>
std::size_t run_length(std::string_view sql, Predicate belongs) {
  return static_cast<std::size_t>(std::find_if_not(sql.begin() + 1, sql.end(), belongs) - sql.begin());
}

// The length of the first token, as far as that matters for finding parameters; npos if it does not end.
std::size_t token_length(std::string_view sql) {
  if (sql.starts_with("--")) return std::min(sql.find_first_of("\r\n"), sql.size());
  if (sql.starts_with("/*")) return block_comment_length(sql);
  if (sql[0] == '\'' || sql[0] == '"') return quoted_length(sql, false);
  if (istarts_with(sql, "e'")) {
    const std::size_t length = quoted_length(sql.substr(1), true);
    return length == npos ? npos : length + 1;
  }
  if (is_word_character(sql[0])) return run_length(sql, [](char c) { return is_word_character(c) || c == '$'; });
  if (sql[0] != '$' || sql.size() == 1) return 1;
  if (is_digit(sql[1])) return run_length(sql, is_digit);
  const std::string_view tag = sql.substr(0, run_length(sql, is_word_character) + 1);
  if (!tag.ends_with('$')) return 1;
  const std::size_t end = sql.find(tag, tag.size());
  return end == npos ? npos : end + tag.size();
}

}  // namespace

std::string literal(std::string_view text) {
  refuse_nul(text);
  // E'' reads the same whatever standard_conforming_strings is.
  std::string quoted = text.find('\\') == npos ? "'" : "E'";
  for (const char c : text) quoted.append(c == '\'' || c == '\\' ? 2 : 1, c);
  return quoted += '\'';
}

std::string identifier(std::string_view name) {
  refuse_nul(name);
  std::string quoted = "\"";
  for (const char c : name) quoted.append(c == '"' ? 2 : 1, c);
  return quoted += '"';
}

std::string array_literal(std::span<const std::string> items) {
  std::string array = "{";
  for (const auto& item : items) {
    array += array.size() > 1 ? ",\"" : "\"";
    for (const char c : item) {
      if (c == '"' || c == '\\') array += '\\';
      array += c;
    }
    array += '"';
  }
  return literal(array += '}');
}

std::string join(std::span<const std::string> items, std::string_view separator) {
  return fmt::format("{}", fmt::join(items, separator));
}

Spellings table_spellings(std::string_view name) {
  std::string_view rest = name;
  Spellings schema;
  Spellings table = take_name(rest, ".");
  if (rest.starts_with('.') && !table.as_typed.empty()) {
    rest.remove_prefix(1);
    schema = {identifier(table.as_typed) + '.', identifier(table.folded) + '.'};
    table = take_name(rest, ".");
  }
  if (table.as_typed.empty() || !rest.empty()) {
    throw SetupError(fmt::format("'{}' is not a table's name: write table or schema.table", name));
  }
  return {schema.as_typed + identifier(table.as_typed), schema.folded + identifier(table.folded)};
}

Spellings column_spellings(std::string_view name) {
  std::string_view rest = name;
  Spellings column = take_name(rest, "");
  if (column.as_typed.empty() || !rest.empty()) throw SetupError(fmt::format("'{}' is not a column's name", name));
  return column;
}

std::string enclose(std::string_view sql, std::span<const std::string> parameters, std::string_view what) {
  refuse_nul(sql);
  const auto fault = [&](std::string_view cause) { return SetupError(fmt::format("\"{}\" {}", what, cause)); };
  std::string enclosed = "(";
  int depth = 0;
  bool ended = false;
  while (!sql.empty()) {
    const std::size_t length = token_length(sql);
    if (length == npos) throw fault("has a quote or comment that does not end");
    const std::string_view token = sql.substr(0, length);
    sql.remove_prefix(length);

    if (token.starts_with("--") || token.starts_with("/*") || token.find_first_not_of(" \t\r\n") == npos) {
      enclosed += token == "\n" ? '\n' : ' ';
    } else if (token == ";") {
      ended = true;
    } else if (ended) {
      throw fault("must be a single statement");
    } else if (token.size() > 1 && token[0] == '$' && is_digit(token[1])) {
      const auto number = parse_number<std::size_t>(token.substr(1)).value_or(0);
      if (number == 0 || number > parameters.size()) {
        throw fault(fmt::format("uses {}, but is given {} parameter(s)", token, parameters.size()));
      }
      enclosed += parameters[number - 1];
    } else {
      depth += static_cast<int>(token == "(") - static_cast<int>(token == ")");
      if (depth < 0) break;
      enclosed += token;
    }
  }
  if (depth != 0) throw fault("has unbalanced parentheses");
  return enclosed += ')';
}

}  // namespace bloomgate::postgres
