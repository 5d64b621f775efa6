#include "app/config/schema.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <re2/re2.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>
#include <vector>

#include "base/text.hpp"

// Only the keywords that our schema uses are implemented, for the sake of messages that say how to mend the fault.
namespace bloomgate::app {
namespace {

const Json& root_schema() {
  static const Json schema = Json::parse(
#include "embedded/bloomgate.schema.json.inc"
  );
  return schema;
}

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = row[i];
      row[i] = std::min({replaced, row[i] + 1, row[i - 1] + 1});
    }
  }
  return row.back();
}

// The field that was most likely meant: one that is a few edits away, or that differs only in its ending.
std::string suggestion_for(std::string_view unknown, const Json& fields) {
  const std::string name = to_lower(unknown.substr(0, 60));
  std::vector<std::pair<std::size_t, std::string>> candidates;
  for (const auto& [known, rules] : fields.items()) {
    const std::size_t distance = edit_distance(name, known);
    const bool same_start = name.size() >= 3 && (known.starts_with(name) || name.starts_with(known));
    if (same_start || distance <= std::max<std::size_t>(2, known.size() / 3)) candidates.emplace_back(distance, known);
  }
  if (!candidates.empty()) return fmt::format("did you mean \"{}\"?", std::ranges::min(candidates).second);
  std::vector<std::string> names;
  for (const auto& [known, rules] : fields.items()) names.push_back(known);
  return fmt::format("the fields here are {}", fmt::join(names, ", "));
}

const Json& resolved(const Json& rules) {
  if (!rules.contains("$ref")) return rules;
  return resolved(root_schema().at(Json::json_pointer(rules.at("$ref").get<std::string>().substr(1))));
}

std::string advice_on(const std::string& unknown, const Json& fields) {
  const Json& top_fields = root_schema().at("properties");
  const Json& route_fields = resolved(top_fields.at("routes").at("items")).at("properties");
  if (&fields == &top_fields && route_fields.contains(unknown)) return "it belongs in a route";
  if (&fields == &route_fields && top_fields.contains(unknown)) return "it belongs at the top level";
  return suggestion_for(unknown, fields);
}

bool has_type(const Json& value, const std::string& type) {
  if (type == "integer") return value.is_number() && std::trunc(value.get<double>()) == value.get<double>();
  return type == value.type_name();
}

std::string_view describe_type(const std::string& type) {
  if (type == "integer") return "a whole number";
  if (type == "number") return "a number";
  if (type == "boolean") return "true or false";
  if (type == "string") return "text in quotes";
  return type == "array" ? "a list in [ ]" : "an object in { }";
}

// The environment holds only text, so "${THREADS}" must be able to give a number, and "${DEBUG}" true or false.
void convert_text(Json& value, const Json& types) {
  const auto allows = [&types](const char* type) { return std::find(types.begin(), types.end(), type) != types.end(); };
  if (!value.is_string() || allows("string")) return;
  const std::string text = to_lower(trim(value.get_ref<const std::string&>()));
  if (allows("boolean")) {
    if (text == "true" || text == "1" || text == "yes") value = true;
    if (text == "false" || text == "0" || text == "no") value = false;
  } else if (const auto number = parse_number<double>(text); number && std::isfinite(*number)) {
    value = *number;
  }
}

void check_type(const Json& value, const Json& types, const std::string& path) {
  std::vector<std::string_view> wanted;
  for (const Json& type : types) {  // a single type iterates as itself
    if (has_type(value, type)) return;
    wanted.push_back(describe_type(type));
  }
  refuse(path, fmt::format("must be {}", fmt::join(wanted, " or ")));
}

void check_choice(const Json& value, const Json& choices, const std::string& path) {
  if (std::find(choices.begin(), choices.end(), value) != choices.end()) return;
  refuse(path, fmt::format("must be one of \"{}\"", fmt::join(choices.get<std::vector<std::string>>(), "\", \"")));
}

void check_number(double number, const Json& rules, const std::string& path) {
  const double least = rules.at("minimum");
  const double most = rules.at("maximum");
  if (number < least || number > most) refuse(path, fmt::format("must be from {} to {}", least, most));
}

void check_text(const std::string& text, const Json& rules, const std::string& path) {
  if (text.empty() && rules.contains("minLength")) refuse(path, "must not be empty");
  if (text.find('\0') != std::string::npos) refuse(path, "must not hold a NUL character");
  if (const std::size_t most = rules.value("maxLength", text.size()); text.size() > most) {
    refuse(path, fmt::format("must be at most {} bytes long", most));
  }
  if (rules.contains("pattern") && !RE2::PartialMatch(text, rules.at("pattern").get<std::string>())) {
    refuse(path, rules.at("patternErrorMessage").get<std::string>());
  }
}

void check(Json& value, const Json& rules, const std::string& path);

void check_list(Json& list, const Json& rules, const std::string& path) {
  if (list.empty() && rules.contains("minItems")) refuse(path, "must not be empty");
  if (const std::size_t most = rules.at("maxItems"); list.size() > most) {
    refuse(path, fmt::format("must have at most {} items", most));
  }
  for (std::size_t i = 0; i < list.size(); ++i) {
    check(list[i], rules.at("items"), item_path(path, i));
    if (rules.contains("uniqueItems") && std::count(list.begin(), list.end(), list[i]) > 1) {
      refuse(item_path(path, i), "is in the list twice");
    }
  }
}

void check_object(Json& object, const Json& rules, const std::string& path) {
  for (const auto& [name, value] : object.items()) {
    if (!rules.contains("properties")) {
      check(value, rules.at("additionalProperties"), field_path(path, name));
    } else if (const Json& fields = rules.at("properties"); fields.contains(name)) {
      check(value, fields.at(name), field_path(path, name));
    } else {
      refuse(field_path(path, name), fmt::format("unknown field; {}", advice_on(name, fields)));
    }
  }
  for (const std::string& name : rules.value("required", std::vector<std::string>{})) {
    if (!object.contains(name)) refuse(field_path(path, name), "is required");
  }
}

void check(Json& value, const Json& rules, const std::string& path) {
  if (rules.contains("$ref")) return check(value, resolved(rules), path);
  if (rules.contains("enum")) return check_choice(value, rules.at("enum"), path);
  convert_text(value, rules.at("type"));
  check_type(value, rules.at("type"), path);
  if (value.is_number()) check_number(value, rules, path);
  if (value.is_string()) check_text(value, rules, path);
  if (value.is_array()) check_list(value, rules, path);
  if (value.is_object()) check_object(value, rules, path);
}

}  // namespace

void check_against_schema(Json& document) {
  check(document, root_schema(), "");
}

void check_against_schema(Json& value, const std::string& field) {
  check(value, root_schema().at("properties").at(field), field);
}

}  // namespace bloomgate::app
