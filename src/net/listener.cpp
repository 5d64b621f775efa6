#include "net/listener.hpp"

#include "base/error.hpp"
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

}  // namespace

struct Listener::Impl : std::enable_shared_from_this<Impl> {
  asio::basic_socket_acceptor<Tcp, Executor> acceptor;
  std::function<void(Accepted)> on_accept;
  Timer retry;
  Instant complain_after;
  DescriptorUse use = DescriptorUse::client;
  Instant short_until;  // of descriptors

  Impl(Loop& loop, std::function<void(Accepted)> callback)
      : acceptor(executor_of(loop)), on_accept(std::move(callback)), retry(loop, [this] { accept(); }) {}

  // Asio's accept would register each socket with this loop, only for it to be handed to another.
  void accept() {
    acceptor.async_wait(Socket::wait_read, [self = shared_from_this()](const ErrorCode& error) {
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

Listener::Listener(Loop& loop, const Endpoint& endpoint, std::function<void(Accepted)> on_accept, DescriptorUse use)
    : impl_(std::make_shared<Impl>(loop, std::move(on_accept))) {
  impl_->use = use;
  try {
    const auto found = Tcp::resolver(executor_of(loop))
                           .resolve(endpoint.host, std::to_string(endpoint.port), Tcp::resolver::numeric_service);
    // "localhost" has two addresses, and clients that know only one know the IPv4 one.
    const auto v4 =
        std::find_if(found.begin(), found.end(), [](auto& entry) { return entry.endpoint().address().is_v4(); });
    const Tcp::endpoint address = *(v4 == found.end() ? found.begin() : v4);
    auto& acceptor = impl_->acceptor;
    acceptor.open(address.protocol());
    acceptor.set_option(Socket::reuse_address(true));
    // Accepted sockets inherit both.
    acceptor.set_option(Tcp::no_delay(true));
    acceptor.set_option(Socket::keep_alive(true));
    acceptor.non_blocking(true);
    acceptor.bind(address);
    acceptor.listen();
  } catch (const boost::system::system_error& failure) {
    throw SetupError(fmt::format("cannot listen on {}: {}", endpoint.to_string(), failure.code().message()));
  }
  impl_->accept();
}

Listener::~Listener() {
  impl_->retry.cancel();
  ErrorCode ignored;
  impl_->acceptor.close(ignored);
}

std::uint16_t Listener::port() const {
  return impl_->acceptor.local_endpoint().port();
}

std::unique_ptr<Stream> adopt(Loop& loop, const Accepted& accepted, const Tls& tls) {
  Readiness& readiness = loop.impl().readiness;
  auto channel = tls ? std::make_shared<TlsChannel>(readiness, accepted.descriptor, tls)
                     : std::make_shared<Channel>(readiness, accepted.descriptor);
  return std::make_unique<Stream>(std::move(channel));
}

}  // namespace bloomgate::net
