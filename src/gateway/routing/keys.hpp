#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "gateway/routing/path_template.hpp"
#include "postgres/source.hpp"

namespace re2 {
class RE2;
}

namespace bloomgate::gateway {

using KeyTypes = std::span<const postgres::KeyType>;

// Tells canonical keys, which every server reads as PostgreSQL does, from odd ones such as "007". Never normalises.
class KeyRules {
 public:
  // Throws SetupError if the pattern does not compile. Without one, no text is canonical.
  explicit KeyRules(const std::string& pattern);

  bool is_canonical(std::string_view part, postgres::KeyType type) const;
  bool is_canonical(const Parts& parts, KeyTypes types) const;

  // A random canonical value, most likely absent. Servers refuse integers too large for their column, so each `style`
  // below kStyles has another size. Text is modelled on `example` if need be.
  static constexpr int kStyles = 3;
  std::optional<std::string> invent(postgres::KeyType type, int style, std::string_view example) const;

 private:
  std::shared_ptr<const re2::RE2> pattern_;
};

void join_key(const Parts& parts, std::string& key);
Parts split_key(std::string_view key);

// The key that a lenient server might read: an integer part's leading digits, a UUID in lower case.
std::string likely_key(const Parts& parts, KeyTypes types);

// Without whatever could mean something in a page or a header.
std::string harmless_key(const Parts& parts);

}  // namespace bloomgate::gateway
