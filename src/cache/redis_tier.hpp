#pragma once

#include <functional>
#include <map>
#include <mutex>

#include "cache/invalidations.hpp"
#include "cache/store.hpp"
#include "redis/client.hpp"

namespace bloomgate::cache {

// Gathers what each loop knows of Redis, and logs when the whole goes from well to unwell or back.
class RedisHealth {
 public:
  // An empty problem withdraws the reporter's last one.
  void report(const void* reporter, const std::string& problem);
  void forget(const void* reporter);
  std::string problem() const;

 private:
  mutable std::mutex mutex_;
  std::map<const void*, std::string> problems_;
  bool is_known_ = false;
};

// One loop's entries in Redis. Each resource is one hash, with a field for each variant and one for its null entry, so
// that one command reads a request's two entries, and one removes them all.
class RedisTier {
 public:
  // `process` tells this process's entries from those that were timed by another clock.
  RedisTier(net::Loop& loop, const redis::Options& options, RedisHealth& health, const Invalidations& invalidations,
            std::uint64_t process);
  ~RedisTier();

  bool find(const Key& key, const http::Request& request, std::uint64_t lineage, std::function<void(Found)> done);
  void put(const Key& key, const Entry& entry, const http::Request* request);
  void erase(std::string_view resource, std::uint64_t lineage);

 private:
  struct Search;

  void read(Search search);
  void on_fields(Search& search, redis::Reply& reply);
  EntryPtr accept(const Search& search, redis::Reply& value, Entry::Kind kind, std::uint64_t seal) const;
  void on_written(const redis::Reply& reply);

  RedisHealth& health_;
  const Invalidations& invalidations_;
  std::uint64_t process_;
  bool refuses_writes_ = false;
  net::Timer recovery_;
  redis::Client client_;
};

}  // namespace bloomgate::cache
