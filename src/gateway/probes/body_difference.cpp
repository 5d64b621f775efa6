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

// Up to the next separator of HTML, XML, CSV or lines. A date's own commas, colons and spaces do not end it.
std::string_view take_field(std::string_view& text) {
  constexpr std::string_view kSeparators = "\n\t<>\"|;,";
  std::size_t end = text.find_first_of(kSeparators);
  while (end < text.size() && text.substr(end).starts_with(", ")) end = text.find_first_of(kSeparators, end + 1);
  const std::string_view field = text.substr(0, std::min(end, text.size() - 1) + 1);
  text.remove_prefix(field.size());
  return field;
}

// Whether a field that varies is the same in the words that do not.
bool has_same_steady_words(std::string_view stored, std::string_view first, std::string_view second) {
  while (!first.empty() && !second.empty() && !stored.empty()) {
    const std::string_view word = take_until(first, ' ');
    const bool is_steady = take_until(second, ' ') == word;
    if (take_until(stored, ' ') != word && is_steady) return false;
  }
  return first.empty() && second.empty() && stored.empty();
}

std::size_t count_fields(std::string_view text) {
  std::size_t count = 0;
  for (; !text.empty(); ++count) take_field(text);
  return count;
}

BodyDifference text_difference(std::string_view stored, std::string_view first, std::string_view second) {
  const std::size_t count = stored.size() > kMaxParsedBytes ? 0 : count_fields(stored);
  const bool is_text = stored.find('\0') == std::string_view::npos;
  if (!is_text || count < 2 || count_fields(first) != count || count_fields(second) != count) {
    return whole_difference(first, second);
  }
  const bool has_lines = std::ranges::count(stored, '\n') > 1;
  bool has_steady_field = false;
  bool is_in_doubt = false;
  for (std::size_t line = 1; !stored.empty();) {
    const std::array fields{take_field(stored), take_field(first), take_field(second)};
    const bool is_steady = fields[1] == fields[2];
    if (is_steady && fields[0] != fields[1]) return {has_lines ? "line " + std::to_string(line) : "the body"};
    has_steady_field = has_steady_field || is_steady;
    // Such a word may be a date's day or a price, so it is neither a difference nor proof that there is none.
    is_in_doubt = is_in_doubt || !has_same_steady_words(fields[0], fields[1], fields[2]);
    line += fields[0].ends_with('\n') ? 1 : 0;
  }
  return {.is_known = has_steady_field && !is_in_doubt};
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
  if (a.is_discarded() || b.is_discarded() || c.is_discarded()) return text_difference(stored, first, second);
  const auto pointer = json_difference(&a, &b, &c);
  if (!pointer) return {};
  return {pointer->empty() ? "the body" : pointer->substr(0, kMaxShownBytes)};
}

}  // namespace bloomgate::gateway
