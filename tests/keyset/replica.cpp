#include "replica.hpp"

#include <future>

#include "postgres/install.hpp"

namespace bloomgate::keyset {

Shop::Shop(int rows, test::PostgresServer& server) : url_(server.url(server.create_database())), session_(url_) {
  run("CREATE TABLE products (id bigint, price int); INSERT INTO products SELECT generate_series(1, " +
      std::to_string(rows) + "), 1");
}

void Shop::install(const WatchSpec& watch) const {
  postgres::install(url_, {watch.sources()});
}

// Each call deletes what the one before it saw.
void Shop::prune_everything() {
  for (int call = 0; call < 3; ++call) run("SELECT bloomgate.prune('0 s')");
}

RegistryOptions Shop::options() const {
  return {.connection_string = url_, .fence_timeout = 10s, .lookup_timeout = 10s};
}

WatchSpec products(FilterKind kind) {
  return {.keys = {.source = {"products", {"id"}}, .filter = kind, .false_positive_rate = 1e-10}};
}

Replica::Replica(const RegistryOptions& options, const WatchSpec& spec, const std::optional<redis::Options>& redis)
    : registry(options, redis), watch(registry.watch(spec)), has_feed_(spec.keys.has_feed) {
  worker_.run([this] {
    fence_.emplace(registry, worker_.loop());
    reader_.emplace(watch, worker_.loop());
  });
}

namespace {

RegistryOptions options_once_installed(const Shop& shop, const WatchSpec& spec) {
  if (spec.keys.has_feed) shop.install(spec);
  return shop.options();
}

}  // namespace

Replica::Replica(const Shop& shop, const WatchSpec& spec, const std::optional<redis::Options>& redis)
    : Replica(options_once_installed(shop, spec), spec, redis) {
  await_protection();
}

Replica::~Replica() {
  registry.stop();
  worker_.run([this] {
    fence_.reset();
    reader_.reset();
  });
}

void Replica::await_protection() {
  const auto is_protecting = [this] {
    const bool is_fresh = !has_feed_ || pass_fence();
    const WatchStatus now = status();
    return is_fresh && now.state == State::protecting && now.last_verification && !now.load && registry.ready();
  };
  if (!comes_true(is_protecting)) throw std::runtime_error("not protecting: " + status().why_not);
}

Verification Replica::rebuild() {
  const auto reports = std::make_shared<std::promise<std::vector<Verification>>>();
  registry.rebuild(watch, [reports](std::vector<Verification> all) { reports->set_value(std::move(all)); });
  return reports->get_future().get().at(0);
}

Delivery Replica::purge(std::optional<std::string> key) {
  const auto delivery = std::make_shared<std::promise<Delivery>>();
  registry.purge(watch, std::move(key), [delivery](Delivery result) { delivery->set_value(std::move(result)); });
  return delivery->get_future().get();
}

bool Replica::pass_fence() {
  struct Waiter final : Fence::Waiter {
    void on_fence(bool proven) override { result.set_value(proven); }
    std::promise<bool> result;
  } waiter;
  auto result = waiter.result.get_future();
  with_fence([&](Fence& fence) { fence.wait(waiter, steady_now()); });
  const bool proven = result.get();
  worker_.run([] {});  // until it has left the waiter
  return proven;
}

void Replica::with_fence(const std::function<void(Fence&)>& use) {
  worker_.run([&] { use(*fence_); });
}

void Replica::require_proof() {
  if (has_feed_ && !pass_fence()) throw std::runtime_error("no proof: " + registry.feed_status().why_not);
}

Presence Replica::presence(const std::string& key) {
  require_proof();
  return ask([&](WatchReader& reader) { return reader.presence(key, steady_now()); });
}

cache::Stamp Replica::stamp() {
  require_proof();
  return ask([](WatchReader& reader) { return reader.stamp(); });
}

bool Replica::is_current(const cache::Stamp& stamp, const std::string& key) {
  require_proof();
  return ask([&](WatchReader& reader) { return reader.is_current(stamp, key); });
}

}  // namespace bloomgate::keyset
