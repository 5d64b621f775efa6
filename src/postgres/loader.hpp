#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.hpp"
#include "postgres/cursor.hpp"
#include "postgres/error.hpp"
#include "postgres/source.hpp"

namespace bloomgate::postgres {

struct LoadRequest {
  std::vector<Source> sources;  // the main table, then extra_keys, whose key types must be the same
  bool has_feed = true;         // false allows a read-only role, a view and a standby
  std::size_t sample_size = 1000;
  Duration silence_timeout = 10s;  // a server that answers nothing for this long is given up; a long scan is fine
};

// What one snapshot holds. Rows with a NULL in their key are left out everywhere.
struct Census {
  Cursor cursor;                            // empty without the feed
  std::vector<std::uint64_t> fingerprints;  // one for each source, as in a poll; zeros without the feed
  std::vector<KeyType> key_types;
  std::uint64_t rows = 0;           // count(*) of all sources; a key that several rows have counts for each
  std::vector<std::string> sample;  // random keys, read apart from the stream
};

// Reads key sets. Calls block; one thread at a time may use it. It holds connections only during a call.
// Calls throw GaveWay when a migration waits for their lock, and pass on what a callback throws.
class Loader {
 public:
  using CensusHandler = std::function<void(const Census& census)>;
  // The keys are valid during the call. A key comes once for each row that has it.
  using KeysHandler = std::function<void(std::span<const std::string_view> keys)>;

  explicit Loader(std::string connection_string);
  ~Loader();

  // Calls `on_census` once, then `on_keys` for each batch, all from one snapshot. The caller verifies the stream.
  Census load(const LoadRequest& request, const CensusHandler& on_census, const KeysHandler& on_keys);

  // The same without the keys, to verify a filter that was built elsewhere.
  Census census(const LoadRequest& request);

  // From any thread: the call in progress and all later ones throw Outage.
  void interrupt();

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace bloomgate::postgres
