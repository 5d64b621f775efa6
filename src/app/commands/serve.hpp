#pragma once

#include <string>

namespace bloomgate::app {

// Serves until SIGTERM, SIGINT or a takeover, and returns the exit status. A fault in the set-up ends it only before it
// has been ready. Throws SetupError for a config that cannot be read, before there is a log.
int serve(const std::string& config_path, bool takeover);

}  // namespace bloomgate::app
