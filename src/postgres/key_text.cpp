#include "postgres/key_text.hpp"

#include <cstdint>

#include "base/text.hpp"
#include "postgres/sql_text.hpp"

namespace bloomgate::postgres {
namespace {

// COPY TO writes no octal or hexadecimal escapes.
char unescaped(char c) {
  constexpr std::string_view kLetters = "bfnrtv";
  const std::size_t at = kLetters.find(c);
  return at == std::string_view::npos ? c : "\b\f\n\r\t\v"[at];
}

bool is_integer(std::string_view text) {
  const std::string_view digits = text.substr(text.starts_with('-') ? 1 : 0);
  return (text == "0" || !digits.starts_with('0')) && parse_number<std::int64_t>(text).has_value();
}

bool is_uuid(std::string_view text) {
  if (text.size() != 36) return false;
  bool fits = true;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    const bool is_hex = static_cast<unsigned char>(c - '0') < 10 || static_cast<unsigned char>(c - 'a') < 6;
    fits &= i == 8 || i == 13 || i == 18 || i == 23 ? c == '-' : is_hex;
  }
  return fits;
}

// RFC 3629, section 4.
bool is_utf8(std::string_view text) {
  for (std::size_t i = 0; i < text.size();) {
    const auto lead = static_cast<unsigned char>(text[i++]);
    if (lead < 0x80) continue;
    if (lead < 0xC2 || lead > 0xF4) return false;
    const std::size_t more = lead < 0xE0 ? 1 : lead < 0xF0 ? 2 : 3;
    unsigned lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    unsigned highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    if (more > text.size() - i) return false;
    for (const std::size_t end = i + more; i < end; lowest = 0x80, highest = 0xBF) {
      const auto next = static_cast<unsigned char>(text[i++]);
      if (next < lowest || next > highest) return false;
    }
  }
  return true;
}

}  // namespace

void append_unescaped(std::string& out, std::string_view line, char separator) {
  std::size_t plain_from = 0;
  for (std::size_t i = 0; i < line.size(); ++i) {
    const bool is_escape = line[i] == '\\' && i + 1 < line.size();
    if (!is_escape && line[i] != '\t') continue;
    out += line.substr(plain_from, i - plain_from);
    out += is_escape ? unescaped(line[++i]) : separator;
    plain_from = i + 1;
  }
  out += line.substr(plain_from);
}

bool is_canonical(std::string_view part, KeyType type) {
  if (type == KeyType::uuid) return is_uuid(part);
  if (type == KeyType::text) return is_utf8(part);
  return is_integer(part);
}

std::string key_of(std::span<const std::string> parts) {
  return join(parts, std::string_view(&kKeySeparator, 1));
}

}  // namespace bloomgate::postgres
