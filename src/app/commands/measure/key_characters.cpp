#include "app/commands/measure/key_characters.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "postgres/key_text.hpp"

namespace bloomgate::app {
namespace {

using Keys = std::vector<std::string>;

constexpr std::size_t kExamples = 3;

void add_replaced(Keys& spellings, std::string key, std::string_view from, std::string_view to) {
  if (const std::size_t at = key.find(from); at != std::string::npos)
    spellings.push_back(key.replace(at, from.size(), to));
}

// A format's suffix, an e-mail address's tag, a character that is skipped, and one that stands for another.
Keys spellings_with(char c, const std::string& key) {
  const std::string text(1, c);
  Keys spellings{key + c, key + c + "json", key + c + "x"};
  add_replaced(spellings, key, "@", text + "x@");
  add_replaced(spellings, key, "@", text + "@");
  for (const char* separator : {"-", "_", " "}) add_replaced(spellings, key, separator, text);
  return spellings;
}

// Other cases, other Unicode forms, and accents that an origin may strip.
Keys spellings_outside_ascii(const std::string& key) {
  constexpr auto kPairs = std::to_array<std::pair<std::string_view, std::string_view>>({{"é", "É"},
                                                                                        {"ü", "Ü"},
                                                                                        {"ö", "Ö"},
                                                                                        {"ä", "Ä"},
                                                                                        {"ñ", "Ñ"},
                                                                                        {"ç", "Ç"},
                                                                                        {"á", "Á"},
                                                                                        {"\u0430", "\u0410"},
                                                                                        {"\u043E", "\u041E"},
                                                                                        {"\u03B1", "\u0391"},
                                                                                        {"é", "e\u0301"},
                                                                                        {"ü", "u\u0308"},
                                                                                        {"ö", "o\u0308"},
                                                                                        {"ä", "a\u0308"},
                                                                                        {"ñ", "n\u0303"},
                                                                                        {"á", "a\u0301"},
                                                                                        {"\u0439", "\u0438\u0306"},
                                                                                        {"e", "é"},
                                                                                        {"a", "á"},
                                                                                        {"o", "ó"},
                                                                                        {"e", "\uFF45"},
                                                                                        {"a", "\uFF41"},
                                                                                        {"1", "\uFF11"}});
  Keys spellings{key + "\u200B", key + "\u00A0"};
  for (const auto& [from, to] : kPairs) add_replaced(spellings, key, from, to);
  return spellings;
}

}  // namespace

KeyCharacterSurvey survey_key_characters(const Keys& keys, const std::function<bool(const std::string&)>& is_served,
                                         const std::function<bool(const std::string&)>& is_in_table) {
  KeyCharacterSurvey survey;
  const auto is_safe = [&](std::string_view name, const auto& holds_it, const auto& spellings_of) {
    Keys examples;
    std::ranges::copy_if(keys, std::back_inserter(examples), holds_it);
    examples.resize(std::min(examples.size(), kExamples));
    if (std::ranges::none_of(examples, is_served)) return false;
    examples.push_back(keys.front());
    for (const std::string& example : examples) {
      for (const std::string& spelling : spellings_of(example)) {
        if (!is_served(spelling) || is_in_table(spelling)) continue;
        survey.notes.push_back(fmt::format(
            R"(keys with {} are left to the origin, since it serves "{}", which the table lacks)", name, spelling));
        return false;
      }
    }
    return true;
  };
  for (const char c : std::string_view("@.+~:,= ")) {
    const auto holds_it = [c](const std::string& key) { return key.find(c) != std::string::npos; };
    if (is_safe(fmt::format("\"{}\"", c), holds_it, [c](const std::string& key) { return spellings_with(c, key); })) {
      survey.safe.punctuation += c;
    }
  }
  const auto is_outside_ascii = [](const std::string& key) { return !postgres::is_ascii(key); };
  survey.safe.unicode = is_safe("letters outside ASCII", is_outside_ascii, spellings_outside_ascii);
  return survey;
}

}  // namespace bloomgate::app
