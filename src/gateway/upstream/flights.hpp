#pragma once

#include <array>
#include <functional>
#include <mutex>
#include <unordered_map>

#include "cache/entry.hpp"
#include "http/origin_call.hpp"

namespace bloomgate::gateway {

// How a fill ended, for those who joined it.
struct Landing {
  enum class Kind {
    entry,         // a response or a null entry
    unshareable,   // the origin's answer was for one client only
    origin_error,  // the same, and it was an error
    undecided,     // PostgreSQL did not answer
    failed,
  };

  Kind kind = Kind::failed;
  cache::EntryPtr entry;
  http::OriginFailure failure = http::OriginFailure::broken;
  Instant began;
  bool is_settled = true;  // if not, it is good only for requests that arrived before it began
};

// The fills in flight, at most one for each cache key. Safe from any thread; hits never come here.
class Flights {
 public:
  using Joiner = std::function<void(const Landing&)>;

  // True if there was none: the caller now leads one, and must land it. Otherwise `joiner` is called when it lands,
  // on the leader's thread.
  bool lead_or_join(const std::string& key, Joiner joiner) {
    Shard& shard = shard_of(key);
    const std::lock_guard lock(shard.mutex);
    const auto [flight, is_new] = shard.flights.try_emplace(key);
    if (!is_new) flight->second.push_back(std::move(joiner));
    return is_new;
  }

  void land(const std::string& key, const Landing& landing) {
    Shard& shard = shard_of(key);
    std::unique_lock lock(shard.mutex);
    const auto flight = shard.flights.extract(key);
    lock.unlock();
    for (const Joiner& joiner : flight.mapped()) joiner(landing);
  }

 private:
  struct alignas(64) Shard {
    std::mutex mutex;
    std::unordered_map<std::string, std::vector<Joiner>> flights;
  };

  Shard& shard_of(const std::string& key) { return shards_[std::hash<std::string>{}(key) % shards_.size()]; }

  std::array<Shard, 61> shards_;
};

}  // namespace bloomgate::gateway
