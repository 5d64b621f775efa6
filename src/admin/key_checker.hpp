#pragma once

#include <list>
#include <memory>

#include "admin/key_batch.hpp"
#include "admin/options.hpp"
#include "http/exchange.hpp"
#include "keyset/fence/fence.hpp"
#include "keyset/watch_reader.hpp"

namespace bloomgate::admin {

// A route's keys or a key set, as the admin loop sees it.
struct KeySet {
  KeySet(KeySetSettings settings, std::shared_ptr<keyset::Watch> watch, net::Loop& loop)
      : settings(std::move(settings)), watch(std::move(watch)), reader(this->watch, loop) {}

  KeySetSettings settings;
  std::shared_ptr<keyset::Watch> watch;
  keyset::WatchReader reader;
};

// Answers POST /keys/check, on one loop.
class KeyChecker {
 public:
  KeyChecker(keyset::Registry& registry, net::Loop& loop);
  ~KeyChecker();

  // Throws Refusal if the keys have the wrong number of parts. Otherwise it answers, now or later.
  void check(http::Exchange& exchange, std::shared_ptr<KeySet> set, KeyBatch batch, bool confirm);

  std::uint64_t keys_checked() const { return keys_checked_; }

 private:
  class Check;

  std::list<Check> waiting_;
  keyset::Fence fence_;
  std::uint64_t keys_checked_ = 0;
};

}  // namespace bloomgate::admin
