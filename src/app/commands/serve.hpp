#pragma once

#include <string>

namespace bloomgate::app {

// Serves until SIGTERM or SIGINT, and returns the exit status. A fault in the set-up ends it only before it has been
// ready. Throws SetupError for a config that cannot be read, before there is a log.
int serve(const std::string& config_path);

}  // namespace bloomgate::app
