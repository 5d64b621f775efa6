#include "gateway/probes/body_difference.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "cache/coding.hpp"

namespace bloomgate::gateway {
namespace {

using Json = nlohmann::json;

constexpr int kMaxDepth = 100;
constexpr std::size_t kMaxParsedBytes = std::size_t{1} << 20;  // a worker's loop waits meanwhile

// Discarded if it is no JSON, or past the limits.
Json parse(std::string_view text) {
  bool is_too_deep = false;
  const auto watch_depth = [&](int depth, Json::parse_event_t, Json&) {
    is_too_deep = is_too_deep || depth > kMaxDepth;
    return !is_too_deep;
  };
  Json json = Json::parse(text.size() > kMaxParsedBytes ? "" : text, watch_depth, false);
  return is_too_deep ? Json(Json::value_t::discarded) : std::move(json);
}

const Json* member(const Json& parent, const std::string& name) {
  if (parent.is_object()) return parent.contains(name) ? &parent[name] : nullptr;
  const std::size_t index = parse_number<std::size_t>(name).value_or(parent.size());
  return index < parent.size() ? &parent[index] : nullptr;
}

bool are_equal(const Json* a, const Json* b) {
  return a == nullptr || b == nullptr ? a == b : *a == *b;
}

Json sorted(Json list) {
  std::sort(list.begin(), list.end());
  return list;
}

// Null stands for a member that is missing.
std::optional<std::string> json_difference(const Json* stored, const Json* first, const Json* second) {
  const bool is_one_shape = stored != nullptr && first != nullptr && second != nullptr && stored->is_structured() &&
                            stored->type() == first->type() && first->type() == second->type();
  if (!is_one_shape)
    return are_equal(first, second) && !are_equal(stored, first) ? std::optional<std::string>("") : std::nullopt;
  // A list in no steady order could agree with itself here and there by chance.
  if (first->is_array() && *first != *second && sorted(*first) == sorted(*second)) return std::nullopt;
  for (const Json* parent : {stored, first}) {
    for (const auto& item : parent->items()) {
      const std::string& name = item.key();
      if (parent == first && member(*stored, name) != nullptr) continue;
      if (auto below = json_difference(member(*stored, name), member(*first, name), member(*second, name))) {
        return "/" + name + *below;
      }
    }
  }
  return std::nullopt;
}

BodyDifference whole_difference(std::string_view first, std::string_view second) {
  return first == second ? BodyDifference{"the body"} : BodyDifference{.is_known = false};
}

bool is_text(std::string_view body) {
  return std::ranges::none_of(body, [](unsigned char c) { return c < ' ' && c != '\t' && c != '\n' && c != '\r'; });
}

// With the character that ends it. A time, or a token in hex or Base64, is one word.
std::string_view take_word(std::string_view& text) {
  const auto* const end = std::ranges::find_if_not(text, [](char c) {
    return is_alphanumeric(c) || std::string_view("+/=_-.:%").find(c) != std::string_view::npos;
  });
  const std::string_view word = text.substr(0, static_cast<std::size_t>(end - text.begin()) + 1);
  text.remove_prefix(word.size());
  return word;
}

// Whether a line that varies is the same in the words that do not.
bool has_same_steady_words(std::string_view stored, std::string_view first, std::string_view second) {
  while (!stored.empty() && !first.empty() && !second.empty()) {
    const std::string_view word = take_word(first);
    const bool is_steady = take_word(second) == word;
    if (take_word(stored) != word && is_steady) return false;
  }
  return stored.empty() && first.empty() && second.empty();
}

BodyDifference line_difference(std::string_view stored, std::string_view first, std::string_view second) {
  const auto lines = [](std::string_view text) { return std::ranges::count(text, '\n'); };
  if (!is_text(stored) || lines(stored) < 2 || lines(stored) != lines(first) || lines(first) != lines(second)) {
    return whole_difference(first, second);
  }
  bool is_known = true;
  for (std::size_t number = 1; !stored.empty() || !first.empty(); ++number) {
    const std::array line{take_until(stored, '\n'), take_until(first, '\n'), take_until(second, '\n')};
    if (line[0] == line[1]) continue;
    if (line[1] == line[2]) return {"line " + std::to_string(number)};
    // Such a word may be a date's day or a price, so it is neither a difference nor proof that there is none.
    is_known = is_known && has_same_steady_words(line[0], line[1], line[2]);
  }
  return {.is_known = is_known};
}

}  // namespace

BodyDifference lasting_difference(std::string_view stored, std::string_view first, std::string_view second,
                                  std::string_view encoding) {
  if (stored == first || stored == second) return {};
  if (!encoding.empty()) {
    const auto decode = [&](std::string_view body) { return cache::decompress(encoding, body, kMaxParsedBytes); };
    const std::array plain{decode(stored), decode(first), decode(second)};
    return plain[0] && plain[1] && plain[2] ? lasting_difference(*plain[0], *plain[1], *plain[2], {})
                                            : whole_difference(first, second);
  }
  const Json a = parse(stored);
  const Json b = parse(first);
  const Json c = parse(second);
  if (a.is_discarded() || b.is_discarded() || c.is_discarded()) return line_difference(stored, first, second);
  const auto pointer = json_difference(&a, &b, &c);
  if (!pointer) return {};
  return {pointer->empty() ? "the body" : pointer->substr(0, kMaxShownBytes)};
}

}  // namespace bloomgate::gateway
