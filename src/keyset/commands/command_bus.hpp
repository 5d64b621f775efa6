#pragma once

#include <map>
#include <mutex>
#include <set>

#include "keyset/build/scheduler.hpp"
#include "keyset/commands/command.hpp"
#include "keyset/fence/poller.hpp"
#include "keyset/registry.hpp"
#include "keyset/task_thread.hpp"
#include "keyset/watch_list.hpp"

namespace bloomgate::keyset {

// Carries out commands here, and sends them to the other replicas through the log. No call but stop() blocks.
class CommandBus {
 public:
  using Handler = std::function<void(const std::string& text)>;

  CommandBus(const RegistryOptions& options, const WatchList& watch_list, Poller& poller, Scheduler& scheduler);
  ~CommandBus() { stop(); }

  void stop();

  void rebuild(std::uint64_t target, Registry::Rebuilt done);
  void purge(std::uint64_t target, std::optional<std::string> key, Registry::Delivered done);
  void broadcast(const std::string& topic, std::string text, Registry::Delivered done);
  void on_broadcast(const std::string& topic, Handler handler);

  // For each command that a poll delivers. The follower has already purged what has a feed.
  void receive(const Command& command);

 private:
  Delivery publish(const Command& command);
  void rebuild_here(const Command& command, Registry::Rebuilt done);
  void purge_without_feed(const Command& command);
  void purge_unannounced(const Command& command);
  void retry_purges();
  void call_handler(const Command& command);

  const std::uint64_t replica_;
  const WatchList& watch_list_;
  Poller& poller_;
  Scheduler& scheduler_;
  postgres::Feed feed_;
  std::set<std::uint64_t> unsent_purges_;  // their targets

  std::mutex handlers_mutex_;
  std::map<std::uint64_t, Handler> handlers_;
  TaskThread thread_{"commands"};
};

}  // namespace bloomgate::keyset
