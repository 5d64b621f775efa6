#pragma once

#include <string>
#include <vector>

#include "gateway/settings.hpp"

namespace bloomgate::app {

struct InitOptions {
  std::string postgres;
  std::string upstream;
  std::vector<std::string> paths;
  std::string openapi;               // a URL or a file
  std::string table;                 // none: it is found for each path
  std::vector<std::string> columns;  // likewise
  std::string host;
  std::string redis;
  std::vector<std::string> headers;  // a login, as "Name: value"
};

// Prints a commented config, and on standard error what was found for each path.
// Throws SetupError or postgres::Outage.
void init(const InitOptions& options);

// The narrowest usual character class that holds the keys' text. Keys that cannot be canonical are ignored.
std::string propose_pattern(const std::vector<std::string>& texts, const gateway::KeyCharacters& further = {});

}  // namespace bloomgate::app
