#pragma once

#include <string>
#include <vector>

#include "base/clock.hpp"
#include "postgres/error.hpp"
#include "postgres/source.hpp"

namespace bloomgate::postgres {

struct InstallRequest {
  std::vector<Source> sources;       // every fed table: keys, extra_keys and depends_on; repeats are fine
  std::vector<std::string> readers;  // the gateway's roles, if they are not the one that installs
};

// How long to keep trying for a table's lock. Each try holds up the application's writes for 200 ms at most.
constexpr Duration kLockTimeout = 60s;

// Adds what is missing and mends what is broken, and returns a line for each thing done: none the second time.
// It upgrades an older format. Other sources stay watched, since another gateway may use them.
std::vector<std::string> install(const std::string& connection_string, const InstallRequest& request,
                                 Duration lock_wait = kLockTimeout);

// The same as a script for psql. It needs no connection.
std::string install_script(const InstallRequest& request);

// Removes every trigger and the schema. Returns false if there was no feed.
bool uninstall(const std::string& connection_string, Duration lock_wait = kLockTimeout);

}  // namespace bloomgate::postgres
