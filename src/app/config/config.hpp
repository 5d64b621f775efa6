#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "admin/options.hpp"
#include "base/log.hpp"
#include "gateway/settings.hpp"
#include "keyset/spec.hpp"

namespace bloomgate::app {

struct Config {
  gateway::Settings gateway;
  keyset::RegistryOptions registry;
  admin::Options admin;
  log::Options log;
  std::vector<admin::KeySetSettings> key_sets;
  Duration drain_timeout = 25s;              // within the 30 seconds that Kubernetes allows
  std::vector<std::string> unused_settings;  // they fail `check`, but do not stop a config that once ran
  std::map<std::string, std::vector<std::string>> unused_unless_text;  // by route
};

using Environment = std::function<std::optional<std::string>(const std::string& name)>;

// Relative file names start from `directory`. Throws SetupError, with the line or the field at fault and no secret.
Config parse_config(std::string_view text, const std::string& directory, const Environment& environment);

// The same, with this process's environment, and the file's name before the message.
Config load_config(const std::string& path);

// Reads only "admin", so that the kill switch works despite a fault elsewhere, and without the other secrets.
admin::Options load_admin_options(const std::string& path);

// The fields that differ between the two and cannot change while the program runs.
std::vector<std::string_view> changes_needing_restart(const Config& running, const Config& wanted);

// The routes, then the key sets that have none.
std::vector<admin::KeySetSettings> all_key_sets(const Config& config);

}  // namespace bloomgate::app
