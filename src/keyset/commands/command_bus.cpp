#include "keyset/commands/command_bus.hpp"

#include <algorithm>

#include "base/hash.hpp"
#include "base/log.hpp"
#include "base/random.hpp"

namespace bloomgate::keyset {
namespace {

constexpr Duration kPublishTimeout = 2s;
constexpr Duration kPurgeRetry = 500ms;

}  // namespace

CommandBus::CommandBus(const RegistryOptions& options, const WatchList& watch_list, Poller& poller,
                       Scheduler& scheduler)
    : replica_(secret_random()),
      watch_list_(watch_list),
      poller_(poller),
      scheduler_(scheduler),
      feed_(options.connection_string) {}

void CommandBus::stop() {
  feed_.interrupt();
  thread_.stop();
}

void CommandBus::rebuild(std::uint64_t target, Registry::Rebuilt done) {
  thread_.post([this, command = Command{Command::Kind::rebuild, replica_, target}, done = std::move(done)] {
    if (const Delivery delivery = publish(command); !delivery.failure.empty()) {
      log::warning("other replicas were not told to rebuild: {}", delivery.failure);
    }
    rebuild_here(command, done);
  });
}

void CommandBus::purge(std::uint64_t target, std::optional<std::string> key, Registry::Delivered done) {
  Command command{key ? Command::Kind::purge_key : Command::Kind::purge, replica_, target, std::move(key).value_or("")};
  thread_.post([this, command = std::move(command), done = std::move(done)] {
    purge_without_feed(command);
    const Delivery delivery = publish(command);
    if (delivery.everywhere) {
      try {
        // Routes that allow some staleness would otherwise not see it until their next poll.
        poller_.after_poll([](Follower&) {});
      } catch (const postgres::Outage&) {
        purge_unannounced(command);
      }
    } else if (!delivery.failure.empty()) {
      purge_unannounced(command);
      if (unsent_purges_.empty()) thread_.post([this] { retry_purges(); }, kPurgeRetry);
      unsent_purges_.insert(command.target);
    }
    if (done) done(delivery);
  });
}

void CommandBus::broadcast(const std::string& topic, std::string text, Registry::Delivered done) {
  Command command{Command::Kind::broadcast, replica_, hash64(topic), std::move(text)};
  thread_.post([this, command = std::move(command), done = std::move(done)] {
    call_handler(command);
    const Delivery delivery = publish(command);
    if (done) done(delivery);
  });
}

void CommandBus::on_broadcast(const std::string& topic, Handler handler) {
  const std::lock_guard lock(handlers_mutex_);
  handlers_[hash64(topic)] = std::move(handler);
}

void CommandBus::receive(const Command& command) {
  if (command.sender == replica_) return;
  if (command.is_purge()) {
    purge_without_feed(command);
  } else if (command.kind == Command::Kind::rebuild) {
    thread_.post([this, command] { rebuild_here(command, {}); });
  } else {
    thread_.post([this, command] { call_handler(command); });
  }
}

Delivery CommandBus::publish(const Command& command) {
  const FeedStatus feed = poller_.status();
  if (!feed.in_use) return {};
  // A kill switch must not queue behind commands that each wait out a dead server.
  if (!feed.up && feed.failed_polls > 0) return {false, feed.why_not};
  std::string failure;
  // The connection may have died while it was idle.
  for (int attempt = 0; attempt < 2; ++attempt) {
    try {
      feed_.publish(command.encode(), kPublishTimeout);
      return {true, {}};
    } catch (const std::exception& error) {
      failure = error.what();
    }
  }
  return {false, failure};
}

void CommandBus::rebuild_here(const Command& command, Registry::Rebuilt done) {
  std::vector<std::shared_ptr<KeySet>> key_sets;
  for (const auto& watch : watch_list_.watches()) {
    const bool is_listed = std::ranges::find(key_sets, watch->key_set) != key_sets.end();
    const KeySetSpec& spec = watch->key_set->spec;
    if (!is_listed && spec.has_key() && command.concerns(spec.source)) key_sets.push_back(watch->key_set);
  }
  if (key_sets.empty() && done) done({});

  struct Gathering {
    std::vector<Verification> reports;
    std::atomic<std::size_t> missing;
    Registry::Rebuilt done;
  };
  const std::shared_ptr<Gathering> all(
      new Gathering{std::vector<Verification>(key_sets.size()), key_sets.size(), std::move(done)});
  for (std::size_t i = 0; i < key_sets.size(); ++i) {
    scheduler_.request(*key_sets[i], [all, i](const Verification& report) {
      all->reports[i] = report;
      if (--all->missing == 0 && all->done) all->done(std::move(all->reports));
    });
  }
}

// Nothing is kept for single keys here, so all of the key set's entries go.
void CommandBus::purge_without_feed(const Command& command) {
  for (const auto& watch : watch_list_.watches()) {
    KeySet& key_set = *watch->key_set;
    if (command.concerns(key_set.spec.source)) key_set.purged.raise(wall_ticks(), steady_now());
  }
}

// Outdates every stamp that can be taken until the feed's clock moves, which the purge's own log row will make it do.
void CommandBus::purge_unannounced(const Command& command) {
  for (const auto& watch : watch_list_.watches()) {
    const auto changes = watch->changes.get();
    if (!changes->change_index || !command.concerns(watch->sources.front())) continue;
    changes->histories.front()->floor.raise(changes->change_index->clock() + 1, steady_now());
  }
}

void CommandBus::retry_purges() {
  std::erase_if(unsent_purges_, [this](std::uint64_t target) {
    return publish({Command::Kind::purge, replica_, target}).failure.empty();
  });
  if (!unsent_purges_.empty()) thread_.post([this] { retry_purges(); }, kPurgeRetry);
}

void CommandBus::call_handler(const Command& command) {
  const std::lock_guard lock(handlers_mutex_);
  const auto found = handlers_.find(command.target);
  if (found != handlers_.end() && found->second) found->second(command.text);
}

}  // namespace bloomgate::keyset
