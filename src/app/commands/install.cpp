#include "app/commands/install.hpp"

#include <fmt/format.h>

#include "app/commands/database_checks.hpp"
#include "app/config/config.hpp"
#include "postgres/connection_string.hpp"
#include "postgres/install.hpp"

namespace bloomgate::app {

void install(const InstallOptions& options) {
  const Config config = load_config(options.config_path);
  const std::string& gateway_connection = config.registry.connection_string;
  postgres::InstallRequest request;
  for (const admin::KeySetSettings& set : all_key_sets(config)) {
    for (const postgres::Source& source : fed_sources(set.watch)) request.sources.push_back(source);
  }
  if (request.sources.empty()) return fmt::print(stderr, "Nothing to install: no route or key set uses the feed.\n");

  const bool has_owner = !options.owner_connection.empty();
  if (has_owner || options.dry_run) request.readers.push_back(postgres::role_of(gateway_connection));
  if (options.dry_run) return fmt::print("{}", postgres::install_script(request));

  const auto steps = postgres::install(has_owner ? options.owner_connection : gateway_connection, request);
  for (const std::string& step : steps) fmt::print("{}\n", step);
  fmt::print("{}\n", steps.empty() ? "The feed is already installed; nothing changed." : "The feed is installed.");
}

void uninstall(const InstallOptions& options) {
  const std::string connection = options.owner_connection.empty()
                                     ? load_config(options.config_path).registry.connection_string
                                     : options.owner_connection;
  fmt::print("{}\n", postgres::uninstall(connection) ? "The feed is removed." : "There was no feed; nothing changed.");
}

}  // namespace bloomgate::app
