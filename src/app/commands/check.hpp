#pragma once

#include <string>

namespace bloomgate::app {

// Prints a line for each thing tested, and returns the exit status. With `offline`, it only reads files.
int check(const std::string& config_path, bool offline);

}  // namespace bloomgate::app
