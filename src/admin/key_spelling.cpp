#include "admin/key_spelling.hpp"

#include <algorithm>
#include <array>
#include <cstdint>

#include "base/text.hpp"
#include "postgres/key_text.hpp"

namespace bloomgate::admin {
namespace {

Spelling append_integer(std::string_view text, std::string& out) {
  text = trim(text);
  const bool is_negative = text.starts_with('-');
  if (is_negative || text.starts_with('+')) text.remove_prefix(1);
  std::string_view digits = take_until(text, '.');
  const bool has_fraction = text.find_first_not_of('0') != std::string_view::npos;
  if (digits.empty() || has_fraction || !std::ranges::all_of(digits, is_digit)) return Spelling::unclear;
  while (digits.size() > 1 && digits.front() == '0') digits.remove_prefix(1);

  const std::size_t start = out.size();
  if (is_negative && digits != "0") out += '-';
  out += digits;
  constexpr std::size_t kDigitsThatAlwaysFit = 18;
  const bool fits = digits.size() <= kDigitsThatAlwaysFit || parse_number<std::int64_t>(out.substr(start));
  return fits ? Spelling::understood : Spelling::impossible;
}

// The lower-case form of each hexadecimal digit, and zero for other bytes. Random digits defeat branch prediction.
constexpr auto kHexDigits = [] {
  std::array<char, 256> digits{};
  for (const char c : std::string_view("0123456789abcdefABCDEF")) digits[static_cast<unsigned char>(c)] = to_lower(c);
  return digits;
}();

Spelling append_uuid(std::string_view text, std::string& out) {
  constexpr std::string_view kUrn = "urn:uuid:";
  constexpr std::string_view kLayout = "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx";
  text = trim(text);
  if (istarts_with(text, kUrn)) text.remove_prefix(kUrn.size());
  if (text.starts_with('{') && text.ends_with('}')) text = text.substr(1, text.size() - 2);

  std::array<char, kLayout.size()> uuid{};
  std::size_t size = 0;
  for (const char c : text) {
    if (c == '-') continue;
    const char digit = kHexDigits[static_cast<unsigned char>(c)];
    if (digit == 0 || size == uuid.size()) return Spelling::unclear;
    if (kLayout[size] == '-') uuid[size++] = '-';
    uuid[size++] = digit;
  }
  out.append(uuid.data(), size);
  return size == uuid.size() ? Spelling::understood : Spelling::unclear;
}

Spelling append_part(std::string_view text, postgres::KeyType type, std::string& out) {
  if (type == postgres::KeyType::integer) return append_integer(text, out);
  if (type == postgres::KeyType::uuid) return append_uuid(text, out);
  if (text.find('\0') != std::string_view::npos) return Spelling::impossible;
  if (type == postgres::KeyType::caseless_text && !postgres::is_ascii(text)) return Spelling::unclear;
  const std::size_t start = out.size();
  postgres::normalize_key(out += text, {&type, 1}, start);
  return Spelling::understood;
}

}  // namespace

Spelling append_canonical_key(std::span<const std::string_view> parts, std::span<const postgres::KeyType> types,
                              std::string& out) {
  if (parts.size() != types.size()) return Spelling::unclear;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (i > 0) out += postgres::kKeySeparator;
    if (const Spelling spelling = append_part(parts[i], types[i], out); spelling != Spelling::understood) {
      return spelling;
    }
  }
  return Spelling::understood;
}

std::string describe(std::span<const postgres::KeyType> types) {
  constexpr auto kNames = std::to_array<std::string_view>({"integer", "uuid", "text", "char", "citext"});
  std::string text;
  for (const postgres::KeyType type : types) {
    text.append(text.empty() ? "" : ", ").append(kNames.at(static_cast<std::size_t>(type)));
  }
  return text;
}

}  // namespace bloomgate::admin
