#pragma once

#include <array>
#include <functional>
#include <mutex>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "gateway/request/facts.hpp"

namespace bloomgate::gateway {

struct FillResult {
  FillEnd end = FillEnd::abandoned;
  cache::EntryPtr entry;
  http::OriginFailure failure = http::OriginFailure::broken;
  bool is_stored = false;  // if not, the entry is good only for requests that arrived before the fill began
  Instant began;
};

class Fills;

// The right to fill one cache key. However it ends, those who joined the fill are woken.
class FillPermit {
 public:
  FillPermit() = default;
  FillPermit(FillPermit&& other) noexcept { *this = std::move(other); }
  FillPermit& operator=(FillPermit&& other) noexcept {
    std::swap(fills_, other.fills_);
    key_.swap(other.key_);
    return *this;
  }
  ~FillPermit() { finish({}); }

  explicit operator bool() const { return fills_ != nullptr; }

  // Does nothing if there is no permit.
  void finish(const FillResult& result);

 private:
  friend class Fills;
  FillPermit(Fills& fills, std::string key) : fills_(&fills), key_(std::move(key)) {}

  Fills* fills_ = nullptr;
  std::string key_;
};

// The fills in flight, at most one for each cache key. Safe from any thread; hits never come here.
class Fills {
 public:
  using Joiner = std::function<void(const FillResult&)>;

  // A permit if no fill of the key is in flight. Otherwise `joiner` is called when that one ends, on its thread.
  FillPermit lead_or_join(const std::string& key, Joiner joiner) {
    Shard& shard = shard_of(key);
    const std::lock_guard lock(shard.mutex);
    const auto [fill, is_new] = shard.joiners.try_emplace(key);
    if (is_new) return {*this, key};
    fill->second.push_back(std::move(joiner));
    return {};
  }

  // For when the joiners' threads have stopped.
  void forget_joiners() {
    for (Shard& shard : shards_) {
      const std::lock_guard lock(shard.mutex);
      for (auto& [key, joiners] : shard.joiners) joiners.clear();
    }
  }

 private:
  friend class FillPermit;

  struct alignas(64) Shard {
    std::mutex mutex;
    std::unordered_map<std::string, std::vector<Joiner>> joiners;
  };

  Shard& shard_of(const std::string& key) { return shards_[std::hash<std::string>{}(key) % shards_.size()]; }

  std::array<Shard, 61> shards_;
};

inline void FillPermit::finish(const FillResult& result) {
  if (fills_ == nullptr) return;
  Fills::Shard& shard = std::exchange(fills_, nullptr)->shard_of(key_);
  std::unique_lock lock(shard.mutex);
  const auto fill = shard.joiners.extract(key_);
  lock.unlock();
  for (const Fills::Joiner& joiner : fill.mapped()) joiner(result);
}

}  // namespace bloomgate::gateway
