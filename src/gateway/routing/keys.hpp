#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "gateway/routing/path_template.hpp"
#include "gateway/settings.hpp"

namespace re2 {
class RE2;
}

namespace bloomgate::gateway {

using KeyTypes = std::span<const postgres::KeyType>;

// Tells canonical keys, which every server reads as PostgreSQL does, from odd ones such as "007".
class KeyRules {
 public:
  // Throws SetupError if the pattern does not compile. Without one, no text is canonical.
  explicit KeyRules(const std::string& pattern, KeyCharacters characters = {});

  // Text may be as the table has it, or have its further characters percent-encoded.
  bool is_canonical(std::string_view part, postgres::KeyType type) const;
  bool is_canonical(const Parts& parts, KeyTypes types) const;

  // Turns a canonical key as it was written into the one that the feed logs.
  void normalize(std::string& key, KeyTypes types) const;

  // A random canonical value, most likely absent. Servers refuse integers too large for their column, so each `style`
  // below kStyles has another size. Text is modelled on `example` if need be.
  static constexpr int kStyles = 3;
  std::optional<std::string> invent(postgres::KeyType type, int style, std::string_view example) const;

 private:
  bool is_canonical_text(std::string_view text, postgres::KeyType type) const;

  std::shared_ptr<const re2::RE2> pattern_;
  KeyCharacters characters_;
};

void join_key(const Parts& parts, std::string& key);
Parts split_key(std::string_view key);

// With all but letters, digits and -._~@ percent-encoded, for a path or a query.
std::string encoded_key(std::string_view part);

// The key that a lenient server might read: an integer part's leading digits, a UUID in lower case.
std::string likely_key(const Parts& parts, KeyTypes types);

// Without whatever could mean something in a page or a header.
std::string harmless_key(const Parts& parts);

}  // namespace bloomgate::gateway
