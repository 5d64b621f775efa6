#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace bloomgate::app {

using Json = nlohmann::ordered_json;

// Reads JSON that may have comments, trailing commas and a byte-order mark.
// Throws SetupError with the line, or with the path of a repeated field. It repeats no value, since any may be secret.
Json parse_jsonc(std::string_view text);

// Paths look like "routes[0].depends_on[1].table". The document's own is empty.
std::string field_path(const std::string& parent, std::string_view name);
std::string item_path(const std::string& parent, std::size_t index);

// Throws SetupError for the field at `path`.
[[noreturn]] void refuse(const std::string& path, std::string_view fault);

}  // namespace bloomgate::app
