#pragma once

#include <map>
#include <mutex>
#include <set>

#include "keyset/command.hpp"
#include "keyset/poller.hpp"
#include "keyset/registry.hpp"
#include "keyset/roster.hpp"
#include "keyset/scheduler.hpp"
#include "keyset/task_thread.hpp"

namespace bloomgate::keyset {

// Carries out commands here, and sends them to the other replicas through the log. No call but stop() blocks.
class Courier {
 public:
  using Handler = std::function<void(const std::string& text)>;

  Courier(const RegistryOptions& options, const Roster& roster, Poller& poller, Scheduler& scheduler);
  ~Courier() { stop(); }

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
  const Roster& roster_;
  Poller& poller_;
  Scheduler& scheduler_;
  postgres::Feed feed_;
  std::set<std::uint64_t> unsent_purges_;  // their targets

  std::mutex handlers_mutex_;
  std::map<std::uint64_t, Handler> handlers_;
  TaskThread thread_{"courier"};
};

}  // namespace bloomgate::keyset
