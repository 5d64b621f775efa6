#pragma once

#include <vector>

#include "app/config/config.hpp"
#include "net/shared_descriptor.hpp"

namespace bloomgate::app {

struct ListeningSockets {
  net::SharedDescriptor clients;
  net::SharedDescriptor admin;
  net::SharedDescriptor takeovers;  // where a new process asks for the other two
};

// Those that systemd passed, as sd_listen_fds(3) describes. Throws SetupError for one that the config does not name.
ListeningSockets activated_sockets(const Config& config);

}  // namespace bloomgate::app
