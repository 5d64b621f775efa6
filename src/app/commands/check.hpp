#pragma once

#include <string>
#include <vector>

namespace bloomgate::app {

struct CheckOptions {
  bool offline = false;              // only read files
  std::string host;                  // for routes that name none
  std::vector<std::string> headers;  // a login, as "Name: value"
};

// Prints a line for each thing tested, and returns the exit status.
int check(const std::string& config_path, const CheckOptions& options);

}  // namespace bloomgate::app
