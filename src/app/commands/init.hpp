#pragma once

#include <string>
#include <vector>

namespace bloomgate::app {

struct InitOptions {
  std::string postgres;
  std::string upstream;
  std::string table;
  std::string path;
  std::vector<std::string> columns;  // none: those that the placeholders name, or else the primary key
};

// Prints a commented config, and on standard error what the origin was seen to do.
// Throws SetupError or postgres::Outage.
void init(const InitOptions& options);

// The narrowest usual character class that holds the keys' text. Keys that cannot be canonical are ignored.
std::string propose_pattern(const std::vector<std::string>& texts);

}  // namespace bloomgate::app
