#pragma once

#include <string>

namespace bloomgate::app {

struct InstallOptions {
  std::string config_path;
  std::string owner_connection;  // if set, it is used in place of the config's, whose role may then read the feed
  bool dry_run = false;
};

// Both print what they did, and throw SetupError or postgres::Outage.
void install(const InstallOptions& options);
void uninstall(const InstallOptions& options);

}  // namespace bloomgate::app
