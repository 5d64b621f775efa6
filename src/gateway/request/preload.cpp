#include "gateway/request/preload.hpp"

#include "base/log.hpp"
#include "gateway/probes/probe.hpp"
#include "gateway/request/enforced_request.hpp"
#include "http/unattended_exchange.hpp"

namespace bloomgate::gateway {
namespace {

constexpr std::size_t kMaxInFlight = 16;
constexpr Duration kLookAgainAfter = 50ms;
constexpr Duration kRetryQueryAfter = 10s;

// Entries are stored by the class of the client's address, so a key is fetched for each class that can come.
std::vector<http::AddressClass> classes_served(const Settings& gateway, const RouteSettings& route) {
  using enum http::AddressClass;
  const auto address = net::Address::parse(gateway.listen.host);
  const bool is_local = address ? address->is_loopback() : iequals(gateway.listen.host, "localhost");
  if (!route.watch.query.empty() || (is_local && gateway.trusted_proxies.empty())) return {loopback};
  return {global, is_local ? loopback : private_network};
}

class Preloader final : public RouteTask {
 public:
  Preloader(Worker& worker, WorkerRoute& route)
      : RouteTask(worker, route),
        options_(*route.settings.preload),
        classes_(classes_served(worker.settings(), route.settings)),
        timer_(worker.loop, [this] { step(); }) {
    const std::string& host = options_.host.empty() ? route.settings.host : options_.host;
    http::append_field(fields_, "Host", host);
    for (const auto& [name, value] : options_.headers) http::append_field(fields_, name, value);
  }

  void start() override { timer_.expire_after(0s); }

 private:
  bool is_replaced() const { return std::ranges::count(worker_.router.routes(), route_) == 0; }

  std::size_t fetches() const { return keys_->size() * classes_.size(); }

  void step() {
    const bool is_over = is_replaced() || (keys_ && next_ == fetches());
    if (is_over && in_flight_.empty()) {
      if (keys_ && next_ == fetches()) {
        route_->route->learned->has_preloaded = true;
        log::info("route {}: preloaded {} keys", route_->settings.name, keys_->size());
      }
      return finish();
    }
    const bool can_store = route_->route->mode == Mode::enforce && route_->reader.filter_generation() != 0;
    if (is_over || !can_store) return timer_.expire_after(kLookAgainAfter);
    // At the start, every key in the log counts as just changed.
    if (!std::exchange(has_waited_, true)) return timer_.expire_after(route_->settings.settle);
    if (!keys_) return list_keys();
    const Rate rate{options_.per_second, 1 + options_.per_second / 100};
    const Instant now = steady_now();
    while (next_ < fetches() && in_flight_.size() < kMaxInFlight && budget_.try_take(rate, now)) fetch(next_++);
    timer_.expire_after(in_flight_.size() < kMaxInFlight ? budget_.wait(rate, now) : kLookAgainAfter);
  }

  void list_keys() {
    route_->reader.list_keys(options_.query, options_.limit,
                             [this](std::vector<std::string> keys, const std::string& failure) {
                               if (!failure.empty()) {
                                 log::warning("route {}: preload.query failed: {}", route_->settings.name, failure);
                                 return timer_.expire_after(kRetryQueryAfter);
                               }
                               std::erase_if(keys, [this](const std::string& key) {
                                 return !route_->rules.is_canonical(split_key(key), route_->key_types());
                               });
                               keys_ = std::move(keys);
                               step();
                             });
  }

  void fetch(std::size_t index) {
    const std::string& key = (*keys_)[index / classes_.size()];
    const std::string address(http::stranger_of(classes_[index % classes_.size()]));
    auto request = request_for_key(route_->settings, key, fields_ + fmt::format("X-Real-IP: {}\r\n", address));
    if (!request) return;
    const auto forget = [this, index] {
      if (in_flight_.size() == kMaxInFlight) timer_.expire_after(0s);
      in_flight_.erase(index);
    };
    const http::Peer peer{*net::Address::parse(address), address, worker_.settings().tls.has_value()};
    auto& exchange =
        in_flight_.try_emplace(index, std::move(*request), peer, [this, forget] { worker_.loop.post(forget); })
            .first->second;
    worker_.take_request().start(exchange, {KeyForm::canonical, route_.get(), split_key(key)},
                                 EnforcedRequest::Sender::gateway);
  }

  const Preload& options_;
  const std::vector<http::AddressClass> classes_;
  net::Timer timer_;
  std::string fields_;
  TokenBucket budget_;
  std::optional<std::vector<std::string>> keys_;
  bool has_waited_ = false;
  std::size_t next_ = 0;
  std::map<std::size_t, http::UnattendedExchange> in_flight_;
};

}  // namespace

void preload(Worker& worker, WorkerRoute& route) {
  worker.spawn(std::make_unique<Preloader>(worker, route));
}

}  // namespace bloomgate::gateway
