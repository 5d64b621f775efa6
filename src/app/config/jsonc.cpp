#include "app/config/jsonc.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <vector>

#include "base/error.hpp"

namespace bloomgate::app {
namespace {

constexpr std::size_t kMaxDepth = 16;
constexpr std::size_t kMaxFields = 1000;  // in one object, where finding one takes linear time

[[noreturn]] void refuse_at(std::string_view text, std::size_t offset, std::string_view fault) {
  const std::string_view before = text.substr(0, offset);
  const std::size_t line_start = before.rfind('\n') + 1;  // npos wraps to the first line's start
  throw SetupError(fmt::format("line {}, column {}: {}", std::ranges::count(before, '\n') + 1,
                               before.size() - line_start + 1, fault));
}

std::size_t end_of_string(std::string_view text, std::size_t opening_quote) {
  std::size_t at = opening_quote + 1;
  while (at < text.size() && text[at] != '"') at += text[at] == '\\' ? 2 : 1;
  return at;
}

std::size_t end_of_comment(std::string_view text, std::size_t start) {
  if (text[start + 1] == '/') return std::min(text.size(), text.find_first_of("\r\n", start));
  const std::size_t closer = text.find("*/", start + 2);
  if (closer == std::string_view::npos) refuse_at(text, start, "this comment is never closed");
  return closer + 2;
}

// Comments and trailing commas become spaces, so that everything else keeps its position.
std::string to_strict_json(std::string_view text) {
  std::string strict(text);
  std::size_t last_token = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const std::string_view rest = text.substr(at);
    if (rest.starts_with("//") || rest.starts_with("/*")) {
      const std::size_t length = end_of_comment(text, at) - at;
      strict.replace(at, length, length, ' ');
      at += length - 1;
    } else if (std::string_view(" \t\r\n").find(text[at]) == std::string_view::npos) {
      if ((text[at] == '}' || text[at] == ']') && text[last_token] == ',') strict[last_token] = ' ';
      last_token = at;
      if (text[at] == '"') at = end_of_string(text, at);
    }
  }
  return strict;
}

// A first pass, for what building the document would hide: repeated fields, and where a fault is.
class Proofreader final : public Json::json_sax_t {
 public:
  explicit Proofreader(std::string_view text) : text_(text) {}

  bool null() override { return value(); }
  bool boolean(bool /*value*/) override { return value(); }
  bool number_integer(number_integer_t /*value*/) override { return value(); }
  bool number_unsigned(number_unsigned_t /*value*/) override { return value(); }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return value(); }
  bool string(string_t& /*value*/) override { return value(); }
  bool binary(binary_t& /*value*/) override { return value(); }
  bool start_object(std::size_t /*size*/) override { return open(); }
  bool start_array(std::size_t /*size*/) override { return open(); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(string_t& name) override {
    Container& object = open_.back();
    object.latest_name = name;
    if (!object.names.insert(name).second) refuse(path(), "appears twice");
    if (object.names.size() > kMaxFields) refuse(object.path, fmt::format("has more than {} fields", kMaxFields));
    return true;
  }

  // The library's message is "[id] where - what; last read: 'text'". Only "what" is safe to show.
  bool parse_error(std::size_t position, const std::string& /*token*/, const Json::exception& failure) override {
    if (text_.empty()) refuse_at(text_, 0, "unexpected end of input");  // versions of the library word this differently
    std::string_view fault = failure.what();
    fault = fault.substr(0, fault.find("; last read"));
    const std::size_t dash = fault.find(" - ");
    fault = dash == std::string_view::npos ? "this number is too large" : fault.substr(dash + 3);
    if (fault == "invalid literal") fault = "names and text need straight double quotes, and comments start with //";
    const bool lacks_comma = fault.ends_with("expected '}'") || fault.ends_with("expected ']'");
    refuse_at(text_, position - 1, fmt::format("{}{}", fault, lacks_comma ? " or a comma before it" : ""));
  }

 private:
  struct Container {
    std::string path;
    std::set<std::string> names;
    std::string latest_name;
    std::size_t items = 0;
  };

  std::string path() const {
    if (open_.empty()) return {};
    const Container& inner = open_.back();
    return inner.names.empty() ? item_path(inner.path, inner.items) : field_path(inner.path, inner.latest_name);
  }
  bool value() {
    if (!open_.empty()) ++open_.back().items;
    return true;
  }
  bool open() {
    if (open_.size() == kMaxDepth) refuse(path(), fmt::format("is nested more than {} deep", kMaxDepth));
    open_.push_back({.path = path()});
    return true;
  }
  bool close() {
    open_.pop_back();
    return value();
  }

  std::string_view text_;
  std::vector<Container> open_;
};

}  // namespace

Json parse_jsonc(std::string_view text) {
  if (const std::size_t nul = text.find('\0'); nul != std::string_view::npos) {
    refuse_at(text, nul, "this is not UTF-8 text; save the file as UTF-8");
  }
  const std::string strict = to_strict_json(text);
  Proofreader proofreader(text);
  Json::sax_parse(strict, &proofreader);
  return Json::parse(strict);
}

std::string field_path(const std::string& parent, std::string_view name) {
  return fmt::format("{}{}{:.60}", parent, parent.empty() ? "" : ".", name);
}

std::string item_path(const std::string& parent, std::size_t index) {
  return fmt::format("{}[{}]", parent, index);
}

void refuse(const std::string& path, std::string_view fault) {
  throw SetupError(fmt::format("{}: {}", path.empty() ? "the top level" : path, fault));
}

}  // namespace bloomgate::app
