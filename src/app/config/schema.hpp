#pragma once

#include "app/config/jsonc.hpp"

namespace bloomgate::app {

// Holds a document to config/bloomgate.schema.json, which is built in. Throws SetupError for the first fault.
// Text that stands where a number or a truth value must, and spells one, is converted.
void check_against_schema(Json& document);

// The same for the value of one top-level field.
void check_against_schema(Json& value, const std::string& field);

}  // namespace bloomgate::app
