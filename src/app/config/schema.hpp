#pragma once

#include "app/config/jsonc.hpp"

namespace bloomgate::app {

// Holds a document to config/bloomgate.schema.json, which is built in. Throws SetupError for the first fault.
void check_against_schema(const Json& document);

// The same for the value of one top-level field.
void check_against_schema(const Json& value, const std::string& field);

}  // namespace bloomgate::app
