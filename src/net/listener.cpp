#include "net/listener.hpp"

#include <fcntl.h>

#include "base/log.hpp"
#include "net/asio.hpp"
#include "net/tls_channel.hpp"

namespace bloomgate::net {
namespace {

constexpr int kAcceptedAtOnce = 64;
constexpr Duration kRetryAfter = 50ms;
constexpr Duration kShortageMemory = 1h;
constexpr Duration kComplainEvery = 10s;

Address to_address(const asio::ip::address& address) {
  return {
      (address.is_v4() ? asio::ip::make_address_v6(asio::ip::v4_mapped, address.to_v4()) : address.to_v6()).to_bytes()};
}

[[noreturn]] void refuse_to_listen(const Endpoint& endpoint, const ErrorCode& error) {
  const std::string message = fmt::format("cannot listen on {}: {}", endpoint.to_string(), error.message());
  if (error == asio::error::address_in_use) throw AddressInUse(message);
  throw SetupError(message);
}

Tcp::endpoint resolve(const Endpoint& endpoint) {
  asio::io_context context;
  ErrorCode error;
  const auto found = Tcp::resolver(context).resolve(endpoint.host, std::to_string(endpoint.port),
                                                    Tcp::resolver::numeric_service, error);
  if (error) refuse_to_listen(endpoint, error);
  // "localhost" has two addresses, and clients that know only one know the IPv4 one.
  const auto v4 =
      std::find_if(found.begin(), found.end(), [](auto& entry) { return entry.endpoint().address().is_v4(); });
  return *(v4 == found.end() ? found.begin() : v4);
}

Endpoint to_endpoint(const Tcp::endpoint& address) {
  return {address.address().to_string(), address.port()};
}

void turn_on(int descriptor, int level, int option) {
  const int on = 1;
  setsockopt(descriptor, level, option, &on, sizeof on);
}

// Accepted sockets inherit both.
void set_client_options(int listening) {
  turn_on(listening, IPPROTO_TCP, TCP_NODELAY);
  turn_on(listening, SOL_SOCKET, SO_KEEPALIVE);
}

int socket_option(int descriptor, int option) {
  int value = 0;
  socklen_t size = sizeof value;
  getsockopt(descriptor, SOL_SOCKET, option, &value, &size);
  return value;
}

}  // namespace

Endpoint address_to_bind(const Endpoint& endpoint) {
  return to_endpoint(resolve(endpoint));
}

SharedDescriptor listen_on(const Endpoint& endpoint) {
  const Tcp::endpoint address = resolve(endpoint);
  SharedDescriptor made(socket(address.protocol().family(), SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (made) {
    turn_on(made.get(), SOL_SOCKET, SO_REUSEADDR);
    set_client_options(made.get());
  }
  if (!made || bind(made.get(), address.data(), static_cast<socklen_t>(address.size())) != 0 ||
      listen(made.get(), SOMAXCONN) != 0) {
    refuse_to_listen(endpoint, {errno, boost::system::system_category()});
  }
  return made;
}

std::optional<Endpoint> listening_address(int descriptor) {
  if (socket_option(descriptor, SO_ACCEPTCONN) == 0 || socket_option(descriptor, SO_PROTOCOL) != IPPROTO_TCP) {
    return std::nullopt;
  }
  Tcp::endpoint address;
  auto size = static_cast<socklen_t>(address.capacity());
  getsockname(descriptor, address.data(), &size);
  return to_endpoint(address);
}

std::uint16_t port_of(const SharedDescriptor& listening) {
  return listening_address(listening.get()).value_or(Endpoint{}).port;
}

int duplicate(int descriptor) {
  return fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
}

std::optional<Accepted> accept_passed(const SharedDescriptor& connection) {
  Tcp::endpoint peer;
  auto size = static_cast<socklen_t>(peer.capacity());
  if (getpeername(connection.get(), peer.data(), &size) != 0) return std::nullopt;
  const int descriptor = duplicate(connection.get());
  if (descriptor < 0) return std::nullopt;
  return Accepted{descriptor, to_address(peer.address()), true};
}

struct Listener::Impl : std::enable_shared_from_this<Impl> {
  SharedDescriptor socket;
  asio::posix::basic_stream_descriptor<Executor> acceptor;  // only borrows the socket
  std::function<void(Accepted)> on_accept;
  Timer retry;
  Instant complain_after;
  DescriptorUse use = DescriptorUse::client;
  Instant short_until;  // of descriptors

  Impl(Loop& loop, std::function<void(Accepted)> callback)
      : acceptor(executor_of(loop)), on_accept(std::move(callback)), retry(loop, [this] { accept(); }) {}

  // Asio's accept would register each socket with this loop, only for it to be handed to another.
  void accept() {
    acceptor.async_wait(asio::posix::descriptor_base::wait_read, [self = shared_from_this()](const ErrorCode& error) {
      if (!error && self->acceptor.is_open()) self->accept_waiting();
    });
  }

  void accept_waiting() {
    for (int i = 0; i < kAcceptedAtOnce; ++i) {
      if (coarse_now() < short_until && !has_free_descriptor(use)) {
        short_until = coarse_now() + kShortageMemory;
        return back_off({EMFILE, boost::system::system_category()});
      }
      Tcp::endpoint peer;
      auto size = static_cast<socklen_t>(peer.capacity());
      const int descriptor = accept4(acceptor.native_handle(), peer.data(), &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
      if (descriptor >= 0) {
        // It cannot be put back, so it is served. But the next is checked first, and so are all for a while.
        if (is_reserved(descriptor, use)) short_until = coarse_now() + kShortageMemory;
        on_accept({descriptor, to_address(peer.address())});
      } else if (errno == EAGAIN) {
        break;
      } else if (errno != ECONNABORTED) {
        return back_off({errno, boost::system::system_category()});
      }
    }
    accept();
  }

  void back_off(const ErrorCode& error) {
    if (const Instant now = steady_now(); now >= complain_after) {
      complain_after = now + kComplainEvery;
      log::warning("cannot accept connections: {}; trying again", error.message());
    }
    retry.expire_after(kRetryAfter);
  }
};

Listener::Listener(Loop& loop, const SharedDescriptor& socket, std::function<void(Accepted)> on_accept,
                   DescriptorUse use)
    : impl_(std::make_shared<Impl>(loop, std::move(on_accept))) {
  impl_->use = use;
  impl_->socket = socket;
  set_client_options(socket.get());  // systemd's come without
  impl_->acceptor.assign(socket.get());
  impl_->acceptor.native_non_blocking(true);
  impl_->accept();
}

Listener::~Listener() {
  impl_->retry.cancel();
  impl_->acceptor.release();
  impl_->socket = {};
}

std::unique_ptr<Stream> adopt(Loop& loop, const Accepted& accepted, const Tls& tls) {
  Readiness& readiness = loop.impl().readiness;
  auto channel = tls ? std::make_shared<TlsChannel>(readiness, accepted.descriptor, tls)
                     : std::make_shared<Channel>(readiness, accepted.descriptor);
  return std::make_unique<Stream>(std::move(channel));
}

}  // namespace bloomgate::net
