#include "app/restart/takeover.hpp"

#include <utility>

#include "base/error.hpp"
#include "base/log.hpp"
#include "net/listener.hpp"

namespace bloomgate::app {
namespace {

using Kind = TakeoverMessage::Kind;

// The old process answers from the thread that also waits for PostgreSQL's catalog.
constexpr Duration kTimeout = 15s;

}  // namespace

Takeover::Takeover(net::Loop& loop, Handler& handler, const net::Endpoint& listen) : handler_(handler) {
  const net::SharedDescriptor connection =
      net::MessageSocket::connect(takeover_socket_name(net::address_to_bind(listen)), kTimeout);
  if (!connection) {
    throw SetupError(fmt::format(
        "cannot take over {}: it is held by another program, by a gateway whose \"listen\" differs, or by a version "
        "of bloomgate without --takeover",
        listen.to_string()));
  }
  socket_.emplace(loop, net::duplicate(connection.get()), kTimeout);
  old_process_ = socket_->peer().pid;
  try {
    receive_offer();
  } catch (const SetupError& fault) {
    throw SetupError(failure(fault.what()));
  }
  log::info("process {} serves until this one is ready", old_process_);
  socket_->on_readable([this] { on_message(); });
}

void Takeover::receive_offer() {
  if (const uid_t user = socket_->peer().uid; user != geteuid()) {
    throw SetupError(fmt::format("it runs as user {}, and this one as user {}", user, geteuid()));
  }
  std::optional<TakeoverMessage> offer = receive(*socket_);
  if (!offer) throw SetupError("it is stopping");
  if (offer->kind != Kind::offer) throw SetupError(offer->reason);
  if (offer->sockets.size() < 3) throw SetupError("its sockets did not arrive");
  sockets_ = {offer->sockets[0], offer->sockets[1], offer->sockets[2]};
  state_ = std::move(offer->state);
}

void Takeover::report_ready() {
  if (socket_ && !is_serving_) send(*socket_, {Kind::ready});
}

void Takeover::on_message() {
  std::optional<TakeoverMessage> message;
  try {
    message = receive(*socket_);
  } catch (const SetupError& fault) {
    if (!is_serving_) message = TakeoverMessage{.reason = fault.what()};
  }
  if (!message) {
    socket_.reset();
    if (!is_serving_) log::warning("process {} is gone, so this one serves now", old_process_);
    proceed();
    handler_.on_old_process_gone();
  } else if (message->kind == Kind::refusal) {
    socket_.reset();
    handler_.on_refused(failure(message->reason));
  } else if (message->kind == Kind::proceed) {
    state_ = std::move(message->state);
    proceed();
    send(*socket_, {Kind::serving});
    log::info("took over from process {}", old_process_);
  } else if (message->kind == Kind::connection) {
    for (const net::SharedDescriptor& connection : message->sockets) handler_.on_idle_connection(connection);
  }
}

void Takeover::proceed() {
  if (!std::exchange(is_serving_, true)) handler_.on_proceed(state_);
}

std::string Takeover::failure(std::string_view reason) const {
  return fmt::format("cannot take over from process {}: {}", old_process_, reason);
}

}  // namespace bloomgate::app
