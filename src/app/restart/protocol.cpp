#include "app/restart/protocol.hpp"

#include <nlohmann/json.hpp>

#include "base/error.hpp"

namespace bloomgate::app {
namespace {

// A new field needs no new version: a reader ignores those that it does not know.
constexpr int kVersion = 1;

TakeoverMessage decode(const nlohmann::json& fields) {
  if (fields.at("version") != kVersion) throw SetupError("its version hands over in another way; stop it first");
  TakeoverMessage message{.kind = fields.at("kind"), .reason = fields.at("reason")};
  fields.at("unprotected").get_to(message.state.unprotected);
  fields.at("backends").get_to(message.state.backends);
  fields.at("mode_switches").get_to(message.state.mode_switches);
  for (const auto& [route, hints] : fields.at("not_founds").items()) {
    hints.at("profiles").get_to(message.state.not_founds[route].profiles);
    hints.at("exceptions").get_to(message.state.not_founds[route].exceptions);
  }
  return message;
}

}  // namespace

std::string takeover_socket_name(const net::Endpoint& bound) {
  return "bloomgate/" + bound.to_string();
}

// MessagePack, because keys and headers need not be UTF-8.
bool send(net::MessageSocket& socket, const TakeoverMessage& message) {
  nlohmann::json fields{{"version", kVersion},
                        {"kind", message.kind},
                        {"reason", message.reason},
                        {"unprotected", message.state.unprotected},
                        {"backends", message.state.backends},
                        {"mode_switches", message.state.mode_switches},
                        {"not_founds", nlohmann::json::object()}};
  for (const auto& [route, hints] : message.state.not_founds) {
    fields["not_founds"][route] = {{"profiles", hints.profiles}, {"exceptions", hints.exceptions}};
  }
  std::string bytes;
  nlohmann::json::to_msgpack(fields, bytes);
  return socket.send({std::move(bytes), message.sockets});
}

std::optional<TakeoverMessage> receive(net::MessageSocket& socket) {
  std::optional<net::MessageSocket::Message> received = socket.receive();
  if (!received) return std::nullopt;
  try {
    TakeoverMessage message = decode(nlohmann::json::from_msgpack(received->bytes));
    message.sockets = std::move(received->descriptors);
    return message;
  } catch (const nlohmann::json::exception&) {
    throw SetupError("its message cannot be read");
  }
}

}  // namespace bloomgate::app
