#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "keyset/spec.hpp"
#include "keyset/status.hpp"
#include "redis/options.hpp"

namespace bloomgate::keyset {

// A hold on a key set and on what its answers depend on. Workers read it through a WatchReader.
class Watch;
class PollBoard;

// How far a command got. It always takes effect on this replica.
struct Delivery {
  bool everywhere = false;  // it is in the feed's log, where every replica finds it
  std::string failure;      // why not; empty if there is simply no feed
};

// Loads key sets and keeps them up to date, on threads of its own. Every call is safe from any thread, and only
// stop() blocks. Callbacks run once, on one of those threads, and must not block; after stop() none runs.
class Registry {
 public:
  Registry(const RegistryOptions& options, const std::optional<redis::Options>& redis);
  ~Registry();

  // Equal key sets share one filter, which is dropped when the last watch on it is.
  std::shared_ptr<Watch> watch(const WatchSpec& spec);

  // Afterwards nothing is posted to any loop. Watches, readers and fences may outlive the registry.
  void stop();

  WatchStatus status(const Watch& watch) const;
  FeedStatus feed_status() const;

  // Whether every key set that is held now has had a verified load.
  bool ready() const;

  // Rebuilds the watch's key set, or all if it is null, from the tables and on every replica.
  // `done` gets one report for each of this replica's key sets, whether it passed or not.
  using Rebuilt = std::function<void(std::vector<Verification>)>;
  void rebuild(const std::shared_ptr<Watch>& watch, Rebuilt done = {});

  // Outdates cached entries: all if `watch` is null, else those of the routes on its key set, or of one key there.
  // Parts of a key are joined by postgres::kKeySeparator.
  using Delivered = std::function<void(Delivery)>;
  void purge(const std::shared_ptr<Watch>& watch, std::optional<std::string> key, Delivered done = {});

  // Has every running replica, this one too, call its handler for the topic. This one's is called before `done`.
  // Replicas that start later do not hear it.
  void broadcast(const std::string& topic, std::string text, Delivered done = {});
  void on_broadcast(const std::string& topic, std::function<void(const std::string& text)> handler);

 private:
  friend class Fence;
  std::shared_ptr<PollBoard> poll_board() const;

  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace bloomgate::keyset
