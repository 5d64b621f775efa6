#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.hpp"
#include "cache/stamp.hpp"
#include "net/loop.hpp"
#include "postgres/source.hpp"

namespace bloomgate::keyset {

class Watch;

enum class Presence {
  absent,
  maybe,
  unknown,  // no trusted filter
};

struct Lookup {
  enum class Result { found, absent, overloaded, failed };
  Result result = Result::failed;
  std::string json;      // if found, and the watch has a query
  std::string read_set;  // for the stamp of what is made from this
};

// One thread's view of a Watch. No call blocks, and only look_up() and the first call after a change take a lock.
// What it says reflects all commits up to the last poll: pass the fence first.
class WatchReader {
 public:
  WatchReader(std::shared_ptr<Watch> watch, net::Loop& loop);
  ~WatchReader();

  // One for each key column. Empty until the table has been seen. Valid until the next call to this reader.
  std::span<const postgres::KeyType> key_types();

  // A hint that presence(key) follows soon.
  void prefetch(std::string_view key);
  Presence presence(std::string_view key, Instant now);
  // The same for many keys, and faster. There is one result for each.
  void presence(std::span<const std::string_view> keys, Instant now, std::span<Presence> results);

  // Whether the latest filter, trusted or not, lacks the key. It proves nothing. False if there never was one.
  bool last_filter_lacks(std::string_view key);

  // Take it before reading what it will vouch for, and then add the read set of a lookup. While a table cannot be
  // followed, it is one that is never current.
  cache::Stamp stamp();
  bool is_current(const cache::Stamp& stamp, std::string_view key);

  // Whether a change to the key or the read set, or one that may have been to them, was learned of after `since`.
  bool changed_since(std::string_view key, Instant since, std::string_view read_set = {});

  // Differs for each filter that is swapped in.
  std::uint64_t filter_generation();
  // Whether the key may have been written since that filter was loaded. Always true without a feed.
  bool touched_since_load(std::string_view key);

  // Up to 16 keys that existed at the last load.
  std::vector<std::string> sample_keys();

  // Asks PostgreSQL, in a query that starts after this call. Calls back once, later, on this reader's loop,
  // within the lookup timeout. The reader may be destroyed meanwhile.
  void look_up(std::string key, std::function<void(Lookup)> done);

  // As look_up(), with one result for each key, in their order.
  void look_up_all(std::vector<std::string> keys, std::function<void(std::vector<Lookup>)> done);

  // Runs a query whose columns are a key's parts, and calls back as look_up() does, with keys or with a failure.
  void list_keys(std::string query, std::size_t limit,
                 std::function<void(std::vector<std::string> keys, std::string failure)> done);

  // Lets go of a replaced filter. Call it now and then when there is no traffic.
  void refresh();

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace bloomgate::keyset
