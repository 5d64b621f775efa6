#include "net/dialer.hpp"

#include <sys/un.h>

#include <algorithm>
#include <unordered_set>

#include "net/asio.hpp"
#include "net/tls_channel.hpp"

namespace bloomgate::net {
namespace {

constexpr Duration kResolveEvery = 5s;
constexpr Duration kBacklogRetry = 5ms;

struct Attempt {
  Attempt(Loop& loop, Dialer::Callback callback) : socket(executor_of(loop)), done(std::move(callback)) {}

  Socket socket;
  Dialer::Callback done;  // empty once it has ended
  std::optional<Timer> timer;
  Instant deadline;
  std::vector<Tcp::endpoint> untried;
  std::unique_ptr<Stream> securing;  // during the TLS handshake
  std::string failure = "no address";
};
using AttemptPtr = std::shared_ptr<Attempt>;

}  // namespace

struct Dialer::Impl : std::enable_shared_from_this<Impl> {
  Loop& loop;
  Endpoint endpoint;
  Tls tls;
  asio::ip::basic_resolver<Tcp, Executor> resolver;
  std::vector<Tcp::endpoint> addresses;  // the last that worked comes first
  Instant resolve_after;
  bool resolving = false;
  std::unordered_set<AttemptPtr> attempts;
  std::vector<std::weak_ptr<Attempt>> awaiting_addresses;

  Impl(Loop& on, Endpoint to, Tls with)
      : loop(on), endpoint(std::move(to)), tls(std::move(with)), resolver(executor_of(on)) {
    ErrorCode error;
    if (const auto literal = asio::ip::make_address(endpoint.host, error); !error) {
      addresses.emplace_back(literal, endpoint.port);
      resolve_after = Instant::max();
    }
  }

  // Known addresses stay in use meanwhile, so a slow or failing name server holds nothing up.
  void resolve() {
    if (std::exchange(resolving, true)) return;
    resolver.async_resolve(endpoint.host, std::to_string(endpoint.port), Tcp::resolver::numeric_service,
                           [self = shared_from_this()](const ErrorCode& error, const auto& results) {
                             self->on_resolved(error, {results.begin(), results.end()});
                           });
  }

  void on_resolved(const ErrorCode& error, std::vector<Tcp::endpoint> found) {
    resolving = false;
    if (!error) {
      resolve_after = steady_now() + kResolveEvery;
      if (!addresses.empty()) prefer(found, addresses.front());
      addresses = std::move(found);
    }
    for (const auto& waiting : std::exchange(awaiting_addresses, {})) {
      if (const AttemptPtr attempt = waiting.lock(); attempt && attempt->done) {
        if (error) attempt->failure = "cannot resolve the name: " + error.message();
        start(attempt);
      }
    }
  }

  static void prefer(std::vector<Tcp::endpoint>& list, const Tcp::endpoint& address) {
    if (const auto found = std::ranges::find(list, address); found != list.end()) std::iter_swap(list.begin(), found);
  }

  void start(const AttemptPtr& attempt) {
    attempt->untried.assign(addresses.rbegin(), addresses.rend());
    connect_next(attempt);
  }

  void connect_next(const AttemptPtr& attempt) {
    if (attempt->untried.empty()) {
      resolve_after = resolve_after == Instant::max() ? resolve_after : Instant{};
      return finish(attempt, nullptr, attempt->failure);
    }
    // Each address gets a share of the time, so that a silent one does not use it all.
    attempt->timer->expire_after((attempt->deadline - steady_now()) / static_cast<int>(attempt->untried.size()));
    const Tcp::endpoint address = attempt->untried.back();
    attempt->untried.pop_back();
    attempt->socket.async_connect(address, [self = shared_from_this(), attempt, address](ErrorCode error) {
      if (!attempt->done) return;
      if (!error) attempt->socket.non_blocking(true, error);
      if (!error) attempt->socket.set_option(Tcp::no_delay(true), error);
      if (!error) attempt->socket.set_option(Socket::keep_alive(true), error);
      if (!error) return self->on_connected(attempt, address);
      attempt->failure = error == asio::error::operation_aborted ? "timed out" : error.message();
      attempt->socket.close(error);
      self->connect_next(attempt);
    });
  }

  void on_connected(const AttemptPtr& attempt, const Tcp::endpoint& address) {
    prefer(addresses, address);
    Readiness& readiness = loop.impl().readiness;
    if (!tls) {
      auto channel = std::make_shared<Channel>(readiness, attempt->socket.release());
      return finish(attempt, std::make_unique<Stream>(std::move(channel)), {});
    }
    attempt->untried.clear();
    attempt->timer->expire_at(attempt->deadline);
    const auto channel = std::make_shared<TlsChannel>(readiness, attempt->socket.release(), tls);
    attempt->securing = std::make_unique<Stream>(channel);
    // The attempt owns the stream, and a destroyed stream calls nobody back.
    channel->shake_hands_with(endpoint.host, [this, weak = std::weak_ptr(attempt)](const std::string& failure) {
      const AttemptPtr shaken = weak.lock();
      shared_from_this()->finish(shaken, failure.empty() ? std::move(shaken->securing) : nullptr,
                                 failure.empty() ? "" : "TLS: " + failure);
    });
  }

  // A Unix socket connects at once or not at all. A full backlog gives no event to wait for.
  void connect_locally(const AttemptPtr& attempt) {
    sockaddr_un address{.sun_family = AF_UNIX};
    endpoint.host.copy(address.sun_path, sizeof address.sun_path - 1);
    const int descriptor = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (descriptor >= 0 && connect(descriptor, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0) {
      return finish(attempt, std::make_unique<Stream>(std::make_shared<Channel>(loop.impl().readiness, descriptor)),
                    {});
    }
    const int error = errno;
    if (descriptor >= 0) close(descriptor);
    if (error == EAGAIN && steady_now() < attempt->deadline) return attempt->timer->expire_after(kBacklogRetry);
    finish(attempt, nullptr, error == EAGAIN ? "timed out" : std::generic_category().message(error));
  }

  void on_timeout(const AttemptPtr& attempt) {
    if (endpoint.is_unix_socket()) return connect_locally(attempt);
    ErrorCode ignored;
    attempt->socket.close(ignored);
    if (!attempt->untried.empty()) return;
    finish(attempt, nullptr, "timed out");
  }

  void finish(const AttemptPtr& attempt, std::unique_ptr<Stream> stream, const std::string& failure) {
    const Callback done = std::exchange(attempt->done, nullptr);
    if (!done) return;
    attempt->timer.reset();
    attempt->securing.reset();
    attempts.erase(attempt);
    done(std::move(stream), failure);
  }
};

Dialer::Dialer(Loop& loop, Endpoint endpoint, Tls tls)
    : impl_(std::make_shared<Impl>(loop, std::move(endpoint), std::move(tls))) {}

Dialer::~Dialer() {
  for (const AttemptPtr& attempt : std::exchange(impl_->attempts, {})) {
    attempt->done = nullptr;
    attempt->timer.reset();
    ErrorCode ignored;
    attempt->socket.close(ignored);
    attempt->securing.reset();
  }
}

void Dialer::dial(Duration timeout, Callback done) {
  const auto attempt = std::make_shared<Attempt>(impl_->loop, std::move(done));
  impl_->attempts.insert(attempt);
  attempt->deadline = steady_now() + timeout;
  attempt->timer.emplace(impl_->loop, [impl = impl_.get(), weak = std::weak_ptr(attempt)] {
    impl->shared_from_this()->on_timeout(weak.lock());
  });
  if (impl_->endpoint.is_unix_socket()) return attempt->timer->expire_at({});  // so that it calls back from the loop
  if (steady_now() >= impl_->resolve_after) impl_->resolve();
  if (!impl_->addresses.empty()) return impl_->start(attempt);
  attempt->timer->expire_at(attempt->deadline);
  impl_->awaiting_addresses.push_back(attempt);
}

void Dialer::forget_addresses() {
  if (impl_->resolve_after == Instant::max()) return;  // the host is an address
  impl_->addresses.clear();
  impl_->resolve_after = {};
}

const Endpoint& Dialer::endpoint() const {
  return impl_->endpoint;
}

}  // namespace bloomgate::net
