#include "gateway/routing/keys.hpp"

#include <fmt/format.h>
#include <re2/re2.h>

#include <boost/url/encode.hpp>
#include <boost/url/rfc/unreserved_chars.hpp>

#include "base/error.hpp"
#include "base/percent.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "postgres/key_text.hpp"

namespace bloomgate::gateway {
namespace {

using postgres::KeyType;

constexpr std::size_t kMaxTextKey = 1024;

bool is_key_character(char c) {
  return is_alphanumeric(c) || c == '_' || c == '-';
}

char pick(std::string_view alphabet) {
  return alphabet[static_cast<std::size_t>(random_fraction() * static_cast<double>(alphabet.size()))];
}

// Each of the characters from `from` on becomes another of its class.
std::string scramble(std::string_view example, std::size_t from, bool hex_only) {
  std::string text(example);
  for (std::size_t i = from; i < text.size(); ++i) {
    if (is_digit(text[i])) {
      text[i] = pick("0123456789");
    } else if (is_alphanumeric(text[i])) {
      const std::string_view letters = text[i] >= 'a' ? "abcdefghijklmnopqrstuvwxyz" : "ABCDEFGHIJKLMNOPQRSTUVWXYZ";
      text[i] = pick(hex_only ? letters.substr(0, 6) : letters);
    }
  }
  return text;
}

}  // namespace

KeyRules::KeyRules(const std::string& pattern, KeyCharacters characters) : characters_(std::move(characters)) {
  if (pattern.empty()) return;
  pattern_ = std::make_shared<RE2>(pattern, RE2::Quiet);
  if (!pattern_->ok()) throw SetupError("pattern: " + pattern_->error());
}

bool KeyRules::is_canonical(std::string_view part, KeyType type) const {
  if (!is_text(type)) return postgres::is_canonical(part, type);
  if (!characters_.has_any() || part.find('%') == std::string_view::npos) return is_canonical_text(part, type);
  // Servers differ on an escape that was not needed: Rails takes a dot for the start of a format, but not %2E.
  for (std::size_t at = part.find('%'); at != std::string_view::npos; at = part.find('%', at + 1)) {
    const char c = percent_decoded(part.substr(at, 3)).front();
    if (is_key_character(c) || c == '.' || c == '~' || c == '%') return false;
  }
  return is_canonical_text(percent_decoded(part), type);
}

bool KeyRules::is_canonical_text(std::string_view text, KeyType type) const {
  const bool allows_unicode = characters_.unicode && type != KeyType::caseless_text;
  const auto is_allowed = [&](char c) {
    if (static_cast<unsigned char>(c) >= 0x80) return allows_unicode;
    return is_key_character(c) || characters_.punctuation.find(c) != std::string::npos;
  };
  // A path's "." and ".." are no keys, and servers trim spaces.
  const bool is_plain = !text.empty() && text != "." && text != ".." && trim(text) == text;
  return pattern_ && is_plain && text.size() <= kMaxTextKey && std::ranges::all_of(text, is_allowed) &&
         (!allows_unicode || postgres::is_canonical(text, type)) &&
         RE2::FullMatch({text.data(), text.size()}, *pattern_);
}

void KeyRules::normalize(std::string& key, KeyTypes types) const {
  if (characters_.has_any() && key.find('%') != std::string::npos) key = percent_decoded(key);
  postgres::normalize_key(key, types);
}

std::string encoded_key(std::string_view part) {
  return boost::urls::encode(part, boost::urls::unreserved_chars + '@');
}

bool KeyRules::is_canonical(const Parts& parts, KeyTypes types) const {
  return std::ranges::equal(parts, types,
                            [this](std::string_view part, KeyType type) { return is_canonical(part, type); });
}

std::optional<std::string> KeyRules::invent(KeyType type, int style, std::string_view example) const {
  if (type == KeyType::integer) {
    // Within integer, smallint, and what a JavaScript number holds.
    constexpr std::array<std::pair<std::uint64_t, std::uint64_t>, kStyles> kRanges{
        {{1'000'000'000, 2'147'483'647}, {10'000, 32'767}, {1'000'000'000'000'000, 9'000'000'000'000'000}}};
    const auto [least, most] = kRanges.at(static_cast<std::size_t>(style));
    return std::to_string(least + secret_random() % (most - least));
  }
  if (type == KeyType::uuid)
    return scramble("0a0a0a0a-0a0a-", 0, true) + "4a0a-8a0a-" + scramble("0a0a0a0a0a0a", 0, true);
  if (style == 0) {
    if (std::string text = scramble("abcdefghijklmnopqrst", 0, false); is_canonical(text, type)) return text;
  }
  // A pattern often fixes a prefix, so more and more of the example is kept.
  for (std::size_t kept = 0; kept < example.size(); ++kept) {
    for (const bool hex_only : {false, true}) {
      if (std::string text = scramble(example, kept, hex_only); text != example && is_canonical(text, type))
        return text;
    }
  }
  // In another script there is nothing to scramble.
  if (std::string text = fmt::format("{0}{0}{0}", example); is_canonical(text, type)) return text;
  return std::nullopt;
}

void join_key(const Parts& parts, std::string& key) {
  key.clear();
  for (const std::string_view& part : parts) {
    if (&part != parts.data()) key += postgres::kKeySeparator;
    key += part;
  }
}

Parts split_key(std::string_view key) {
  Parts parts(static_cast<std::size_t>(std::ranges::count(key, postgres::kKeySeparator)) + 1);
  for (std::string_view& part : parts) part = take_until(key, postgres::kKeySeparator);
  return parts;
}

std::string likely_key(const Parts& parts, KeyTypes types) {
  std::string key;
  for (std::size_t i = 0; i < parts.size() && i < types.size(); ++i) {
    std::string_view part = parts[i];
    if (types[i] == KeyType::integer) {
      part = part.substr(0, part.find_first_not_of("0123456789"));
      while (part.size() > 1 && part.front() == '0') part.remove_prefix(1);
    }
    if (i > 0) key += postgres::kKeySeparator;
    key += types[i] == KeyType::uuid ? to_lower(part.substr(0, 36)) : std::string(part.substr(0, part.find('.')));
  }
  postgres::normalize_key(key, types);
  return key;
}

std::string harmless_key(const Parts& parts) {
  std::string key;
  join_key(parts, key);
  std::ranges::replace_if(
      key, [](char c) { return !is_key_character(c) && c != postgres::kKeySeparator; }, '_');
  return key;
}

}  // namespace bloomgate::gateway
