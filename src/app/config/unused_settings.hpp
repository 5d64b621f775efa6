#pragma once

#include "app/config/config.hpp"
#include "app/config/field.hpp"

namespace bloomgate::app {

// Throws SetupError for a setting that the rest of the config leaves without effect. `config` was read from `document`.
// What a route inherits from "defaults" is left alone, since it may be meant for the others.
void refuse_unused_settings(const Field& document, const Config& config);

}  // namespace bloomgate::app
