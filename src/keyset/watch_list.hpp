#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "keyset/key_set.hpp"

namespace bloomgate::keyset {

// The watches that somebody holds, and the key sets that they share. Safe from any thread.
class WatchList : public std::enable_shared_from_this<WatchList> {
 public:
  // Called under a lock, so they see changes in order.
  struct Hooks {
    std::function<void(std::shared_ptr<KeySet>)> on_new_key_set;
    std::function<void(const Watches&)> on_change;
  };

  WatchList(std::shared_ptr<Lookups> lookups, Hooks hooks) : lookups_(std::move(lookups)), hooks_(std::move(hooks)) {}

  // The watch is listed until the last copy of the result is gone.
  std::shared_ptr<Watch> add(const WatchSpec& spec);
  Watches watches() const;

  // No hook is called afterwards.
  void close();

 private:
  void remove(const std::shared_ptr<Watch>& watch);

  const std::shared_ptr<Lookups> lookups_;
  mutable std::mutex mutex_;
  std::optional<Hooks> hooks_;
  Watches watches_;
};

}  // namespace bloomgate::keyset
