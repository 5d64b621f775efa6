#include "keyset/watch_list.hpp"

#include <algorithm>

namespace bloomgate::keyset {

std::shared_ptr<Watch> WatchList::add(const WatchSpec& spec) {
  std::shared_ptr<Watch> watch;
  {
    const std::lock_guard lock(mutex_);
    const auto sibling =
        std::ranges::find_if(watches_, [&](const auto& each) { return each->key_set->spec == spec.keys; });
    const bool is_new = sibling == watches_.end();
    watch = std::make_shared<Watch>(spec, is_new ? std::make_shared<KeySet>(spec.keys) : (*sibling)->key_set, lookups_);
    watches_.push_back(watch);
    if (hooks_) {
      if (is_new && spec.keys.has_key()) hooks_->on_new_key_set(watch->key_set);
      hooks_->on_change(watches_);
    }
  }
  // Holders share a count of their own, apart from that of the registry's threads.
  return {watch.get(), [watch, watch_list = shared_from_this()](Watch*) { watch_list->remove(watch); }};
}

void WatchList::remove(const std::shared_ptr<Watch>& watch) {
  const std::lock_guard lock(mutex_);
  std::erase(watches_, watch);
  if (std::ranges::none_of(watches_, [&](const auto& each) { return each->key_set == watch->key_set; })) {
    watch->key_set->retired.request_stop();
  }
  if (hooks_) hooks_->on_change(watches_);
}

Watches WatchList::watches() const {
  const std::lock_guard lock(mutex_);
  return watches_;
}

void WatchList::close() {
  const std::lock_guard lock(mutex_);
  hooks_.reset();
}

}  // namespace bloomgate::keyset
