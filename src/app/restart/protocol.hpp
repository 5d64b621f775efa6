#pragma once

#include <optional>
#include <set>
#include <string>

#include "gateway/not_found/not_found_hints.hpp"
#include "net/address.hpp"
#include "net/message_socket.hpp"

// What the old and the new process say to each other in a takeover. Both hold the same listening sockets throughout, so
// a connection that neither has accepted yet just waits. Until `serving`, the old one gives nothing up.
namespace bloomgate::app {

// What would otherwise be lost with the old process.
struct ReplicaState {
  std::set<std::string> unprotected;  // routes and key sets
  std::set<std::string> backends;     // their URLs
  std::string mode_switches;
  gateway::HintsByRoute not_founds;
};

struct TakeoverMessage {
  // In their usual order. Other versions read these numbers.
  enum class Kind {
    offer = 1,       // from the old, with its state and its three sockets
    ready = 2,       // from the new
    proceed = 3,     // from the old, with its latest state
    serving = 4,     // from the new, which now accepts
    connection = 5,  // from the old, with an idle client's socket
    refusal = 6,     // from the old, in place of `offer` or `proceed`
  };

  Kind kind = Kind::refusal;
  ReplicaState state = {};
  std::vector<net::SharedDescriptor> sockets = {};
  std::string reason = {};
};

// The name at which the gateway that listens on this address can be reached.
std::string takeover_socket_name(const net::Endpoint& bound);

bool send(net::MessageSocket& socket, const TakeoverMessage& message);
// Nothing once the peer has closed. Throws SetupError.
std::optional<TakeoverMessage> receive(net::MessageSocket& socket);

}  // namespace bloomgate::app
