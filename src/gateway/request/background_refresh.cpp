#include "gateway/request/background_refresh.hpp"

#include "gateway/request/enforced_request.hpp"
#include "http/unattended_exchange.hpp"

namespace bloomgate::gateway {
namespace {

class BackgroundRefresh final : public Task {
 public:
  BackgroundRefresh(Worker& worker, const http::Request& request, const http::Peer& peer)
      : Task(worker),
        worker_(worker),
        exchange_(request, peer, [this] { finish(); }),
        timer_(worker.loop, [this] { run(); }) {}

  // Not at once: the caller may still be using an entry that it borrowed.
  void start() override { timer_.expire_after(0s); }

 private:
  void run() {
    const http::Request& request = exchange_.request();
    const Match& match = worker_.router.match(request, request.target);
    if (match.route == nullptr || match.route->route->mode != Mode::enforce) return exchange_.abort();
    worker_.take_request().start(exchange_, match, EnforcedRequest::Sender::gateway);
  }

  Worker& worker_;
  http::UnattendedExchange exchange_;
  net::Timer timer_;
};

}  // namespace

void refresh_in_background(Worker& worker, const http::Request& request, const http::Peer& peer) {
  worker.spawn(std::make_unique<BackgroundRefresh>(worker, request, peer));
}

}  // namespace bloomgate::gateway
