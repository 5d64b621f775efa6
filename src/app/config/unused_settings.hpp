#pragma once

#include "app/config/config.hpp"
#include "app/config/field.hpp"

namespace bloomgate::app {

// A message for each setting that the rest of the config leaves without effect. `config` was read from `document`.
// What a route inherits from "defaults" is left alone, since it may be meant for the others.
std::vector<std::string> unused_settings(const Field& document, const Config& config);

// The same, by route, for what has no effect unless PostgreSQL says that the key is text.
std::map<std::string, std::vector<std::string>> settings_for_text_keys(const Field& document, const Config& config);

}  // namespace bloomgate::app
