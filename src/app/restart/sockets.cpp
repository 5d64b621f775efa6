#include "app/restart/sockets.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <charconv>
#include <cstdlib>

#include "base/error.hpp"
#include "net/listener.hpp"

namespace bloomgate::app {
namespace {

constexpr int kFirstPassed = 3;

int number_in(const char* variable) {
  const char* value = secure_getenv(variable);
  const std::string_view text = value == nullptr ? "" : value;
  int number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

}  // namespace

ListeningSockets activated_sockets(const Config& config) {
  ListeningSockets sockets;
  const int count = number_in("LISTEN_PID") == getpid() ? number_in("LISTEN_FDS") : 0;
  for (int i = 0; i < count; ++i) {
    const int descriptor = kFirstPassed + i;
    const std::optional<net::Endpoint> address = net::listening_address(descriptor);
    if (!address) {
      throw SetupError("systemd passed something other than a listening TCP socket; use ListenStream= and Accept=no");
    }
    const bool is_for_clients = address == net::address_to_bind(config.gateway.listen);
    if (!is_for_clients && address != net::address_to_bind(config.admin.listen)) {
      throw SetupError(fmt::format(R"(systemd passed a socket on {}, but "listen" is {}; make ListenStream= the same)",
                                   address->to_string(), config.gateway.listen.to_string()));
    }
    fcntl(descriptor, F_SETFD, FD_CLOEXEC);
    (is_for_clients ? sockets.clients : sockets.admin) = net::SharedDescriptor(descriptor);
  }
  return sockets;
}

}  // namespace bloomgate::app
