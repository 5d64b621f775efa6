#pragma once

#include "app/config/config.hpp"

namespace bloomgate::app {

class Field;

// Reads the document's "routes" and "key_sets".
void read_routes_and_key_sets(const Field& document, Config& config);

}  // namespace bloomgate::app
