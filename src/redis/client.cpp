#include "redis/client.hpp"

#include <utility>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "redis/link.hpp"
#include "redis/router.hpp"

namespace bloomgate::redis {
namespace {

class SingleRouter final : public Router {
 public:
  explicit SingleRouter(Context& context) : link_(context, context.options.nodes.front(), Link::Role::server) {}

  void send(std::string_view /*key*/, std::string_view command, Callback done) override {
    link_.send(command, std::move(done));
  }
  bool is_available(std::string_view /*key*/) const override { return link_.is_up(); }
  std::optional<std::string> problem() const override { return link_.problem(); }

 private:
  Link link_;
};

std::unique_ptr<Router> make_router(Context& context) {
  if (context.options.nodes.empty()) throw SetupError("Redis needs at least one address");
  if (context.options.topology == Topology::sentinel) return make_sentinel_router(context);
  if (context.options.topology == Topology::cluster) return make_cluster_router(context);
  return std::make_unique<SingleRouter>(context);
}

std::string_view key_of(std::span<const std::string_view> command) {
  const std::size_t position = !command.empty() && istarts_with(command[0], "EVAL") ? 3 : 1;
  return position < command.size() ? command[position] : std::string_view();
}

}  // namespace

struct Client::Impl {
  struct Early {
    std::string key;
    std::string command;
    Callback done;
  };

  Impl(net::Loop& loop, const Options& options, Observer observer)
      : context{loop, options, options.secure ? net::make_client_tls(options.trust) : nullptr, [this] { on_change(); }},
        router(make_router(context)),
        observer(std::move(observer)) {}

  void on_change() {
    router->on_change();
    const std::optional<std::string> latest = router->problem();
    if (!latest || (started && *latest == problem)) return;
    const bool was_well = !started || problem.empty();
    started = true;
    problem = *latest;
    for (Early& waiting : std::exchange(early, {})) router->send(waiting.key, waiting.command, std::move(waiting.done));

    if (observer) {
      Observer{observer}(*latest);  // a copy, since it may destroy the client
    } else if (was_well && !problem.empty()) {
      log::warning("Redis is down, retrying: {}", problem);
    } else if (!was_well && problem.empty()) {
      log::info("Redis answers again");
    }
  }

  void hold(std::string_view key, std::string_view command, Callback done) {
    if (early.size() >= kMaxOutstandingCommands || early_bytes + command.size() > kMaxOutstandingBytes) {
      return context.fail(std::move(done), "too much is waiting for Redis");
    }
    early_bytes += command.size();
    early.push_back({std::string(key), std::string(command), std::move(done)});
  }

  Context context;
  std::unique_ptr<Router> router;
  Observer observer;
  bool started = false;
  std::string problem = "connecting";
  std::vector<Early> early;  // sent before the first attempt ended
  std::size_t early_bytes = 0;
  std::string encoded;
};

Client::Client(net::Loop& loop, const Options& options, Observer observer)
    : impl_(std::make_unique<Impl>(loop, options, std::move(observer))) {}

Client::~Client() = default;

void Client::send(std::span<const std::string_view> command, Callback done) {
  std::string& encoded = impl_->encoded;
  append_command(encoded, command);
  if (impl_->started) {
    impl_->router->send(key_of(command), encoded, std::move(done));
  } else {
    impl_->hold(key_of(command), encoded, std::move(done));
  }
  encoded.clear();
  if (encoded.capacity() > kKeptBufferBytes) encoded.shrink_to_fit();
}

bool Client::is_available(std::string_view key) const {
  return impl_->started && impl_->router->is_available(key);
}

const std::string& Client::problem() const {
  return impl_->problem;
}

Reply send_and_wait(const Options& options, std::initializer_list<std::string_view> command) {
  net::Loop loop;
  Client client(loop, options, [](const std::string&) {});
  Reply result;
  client.send(command, [&](Reply& reply) {
    result = std::move(reply);
    loop.stop();
  });
  loop.run();
  return result;
}

}  // namespace bloomgate::redis
