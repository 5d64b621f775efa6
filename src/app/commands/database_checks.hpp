#pragma once

#include <functional>
#include <string>
#include <vector>

#include "app/config/config.hpp"
#include "postgres/catalog.hpp"

namespace bloomgate::app {

// Returns what it found. Throws SetupError, with the mend, or postgres::Outage.
using DatabaseCheck = std::function<std::string(postgres::Catalog&)>;

// What must hold for a route or a key set to work. If the first fails, the others are not worth asking.
// They refer to both arguments.
std::vector<DatabaseCheck> database_checks(const Config& config, const admin::KeySetSettings& set);

// Whether the route would store nothing on its own authority if its table had a foreign key.
bool may_have_unlisted_joins(const gateway::RouteSettings& route);

// Empty unless that is so and the table has one. Otherwise it says so, with the lines to paste.
std::string unlisted_joins(postgres::Catalog& catalog, const gateway::RouteSettings& route);

// The tables whose changes the feed must log.
std::vector<postgres::Source> fed_sources(const keyset::WatchSpec& watch);

const gateway::RouteSettings* find_route(const Config& config, const std::string& name);

// Completes each "bloomgate install" in a message, so that it can be pasted into a shell.
std::string naming_config(std::string message, const std::string& config_path);

// "products (id)"
std::string describe(const postgres::Source& source);

}  // namespace bloomgate::app
