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

// Only two letters outside ASCII have a lower case inside it: the Kelvin sign, and I with a dot.
void append_lower_case(std::string& out, std::string_view text) {
  constexpr std::string_view kKelvin = "\u212A";
  constexpr std::string_view kDottedI = "\u0130";
  while (!text.empty()) {
    const bool is_kelvin = text.starts_with(kKelvin);
    const bool is_dotted_i = text.starts_with(kDottedI);
    out += is_kelvin ? 'k' : is_dotted_i ? 'i' : to_lower(text.front());
    text.remove_prefix(is_kelvin ? kKelvin.size() : is_dotted_i ? kDottedI.size() : 1);
  }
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
  if (is_text(type)) return is_utf8(part);
  return is_integer(part);
}

bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](char c) { return static_cast<unsigned char>(c) < 0x80; });
}

void normalize_key(std::string& text, std::span<const KeyType> types, std::size_t from) {
  if (std::ranges::all_of(types, [](KeyType type) { return type <= KeyType::text; })) return;
  const std::string written = text.substr(from);
  text.resize(from);
  std::string_view rest = written;
  for (const KeyType& type : types) {
    std::string_view part = take_until(rest, kKeySeparator);
    if (&type != types.data()) text += kKeySeparator;
    if (type == KeyType::padded_text) part = part.substr(0, part.find_last_not_of(' ') + 1);
    type == KeyType::caseless_text ? append_lower_case(text, part) : void(text += part);
  }
}

std::string key_of(std::span<const std::string> parts) {
  return join(parts, std::string_view(&kKeySeparator, 1));
}

}  // namespace bloomgate::postgres
