#include "app/restart/handover.hpp"

#include "base/error.hpp"
#include "base/log.hpp"

namespace bloomgate::app {
namespace {

using Kind = TakeoverMessage::Kind;

constexpr Duration kTimeout = 5s;

}  // namespace

Handover::Handover(net::Loop& loop, Handler& handler, ListeningSockets sockets, std::string refusal)
    : loop_(loop), handler_(handler), sockets_(std::move(sockets)), refusal_(std::move(refusal)) {
  if (!sockets_.takeovers) {
    const std::string name =
        takeover_socket_name(net::listening_address(sockets_.clients.get()).value_or(net::Endpoint{}));
    sockets_.takeovers = net::MessageSocket::listen(name);
    if (!sockets_.takeovers) log::warning("--takeover cannot replace this process: another holds the socket @{}", name);
  }
  listen();
}

void Handover::listen() {
  if (!sockets_.takeovers || listener_) return;
  listener_.emplace(
      loop_, sockets_.takeovers, [this](const net::Accepted& accepted) { on_accept(accepted.descriptor); },
      net::DescriptorUse::essential);
}

void Handover::on_accept(int descriptor) {
  auto newcomer = std::make_unique<net::MessageSocket>(loop_, descriptor, kTimeout);
  const ucred peer = newcomer->peer();
  if (peer.uid != geteuid()) return;
  if (!refusal_.empty()) {
    send(*newcomer, {.reason = refusal_});
    return;
  }
  if (!send(*newcomer,
            {Kind::offer, handler_.current_state(), {sockets_.clients, sockets_.admin, sockets_.takeovers}})) {
    return;
  }
  log::info("process {} is getting ready to take over", peer.pid);
  if (successor_) send(*successor_, {.reason = fmt::format("process {} started a later takeover", peer.pid)});
  successor_ = std::move(newcomer);
  successor_->on_readable([this] { on_message(); });
}

void Handover::on_message() {
  const pid_t pid = successor_->peer().pid;
  std::optional<TakeoverMessage> message;
  try {
    message = receive(*successor_);
  } catch (const SetupError& fault) {
    send(*successor_, {.reason = "it was not understood"});
    log::warning("process {} cannot take over: {}", pid, fault.what());
  }
  if (!message) successor_.reset();
  if (is_closed_) return;
  if (!message) {
    log::warning("process {} did not take over, so this one goes on", pid);
    listen();
  } else if (message->kind == Kind::ready) {
    let_proceed();
  } else if (message->kind == Kind::serving) {
    log::info("process {} has taken over", pid);
    handler_.on_replaced();
  }
}

// Later newcomers wait in the socket's queue, for whichever process ends up serving.
void Handover::let_proceed() {
  if (!listener_) return;
  listener_.reset();
  send(*successor_, {Kind::proceed, handler_.current_state()});
}

bool Handover::close() {
  if (successor_) let_proceed();
  is_closed_ = true;
  listener_.reset();
  sockets_ = {};
  return successor_ != nullptr;
}

void Handover::pass_on(const net::SharedDescriptor& connection) {
  if (!successor_) return;
  if (!send(*successor_, {.kind = Kind::connection, .sockets = {connection}})) successor_.reset();
}

}  // namespace bloomgate::app
