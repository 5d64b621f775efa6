#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/clock.hpp"
#include "postgres/dependency.hpp"

namespace bloomgate::postgres {

struct LookupSpec {
  Source source;
  std::vector<Source> extra_keys;
  std::string where;     // narrows the main table
  std::string query;     // if set, a key is found only if this gives a row too; $1, $2... are the key's parts
  bool has_feed = true;  // if so, a standby is refused, since it may lag behind the feed
  std::vector<Dependency> depends_on;

  bool operator==(const LookupSpec&) const = default;
};

struct LookupResult {
  enum class Status { found, absent, overloaded, failed };
  Status status = Status::failed;
  std::string text;                 // found: the query's JSON, if there is a query; failed: why
  std::vector<JoinedValues> joins;  // by entry of depends_on; none without joins, or if no table has the key
};

// Stage 3: asks PostgreSQL about keys, on threads of its own. Safe from any thread.
class LookupPool {
 public:
  struct Options {
    std::string connection_string;
    std::size_t connections = 4;
    std::size_t max_queued = 50'000;
    Duration timeout = 2s;  // time in the queue included; the round trips that make a query each get it anew
  };

  using Done = std::function<void(LookupResult)>;
  using KeysDone = std::function<void(std::vector<std::string> keys, std::string failure)>;
  using Task = std::function<void()>;
  // Gets the completions of one batch as one task, to run wherever it likes: post it to a loop.
  // It is called from any thread, even from inside look_up(), and must not block.
  using Executor = std::function<void(Task)>;

  explicit LookupPool(Options options);
  // Interrupts what runs. All that is unanswered fails.
  ~LookupPool();

  // Answers once, by a query that starts after this call. Waiting lookups with the same `spec` object share a query.
  // A key that no row can have (out of range, not canonical, not UTF-8, too few parts) is absent.
  void look_up(std::shared_ptr<const LookupSpec> spec, std::string key, std::shared_ptr<const Executor> executor,
               Done done);

  // Runs a read-only query whose columns are a key's parts, and gives its first `limit` keys.
  void list_keys(std::string query, std::size_t limit, std::shared_ptr<const Executor> executor, KeysDone done);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace bloomgate::postgres
