#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/clock.hpp"
#include "postgres/error.hpp"
#include "postgres/lookup_pool.hpp"
#include "postgres/source.hpp"

namespace bloomgate::postgres {

struct ServerInfo {
  std::string version;
  std::string database;
  std::string role;
  bool is_standby = false;
};

// Tables are named as a config would name them.
struct ForeignKey {
  Source from;
  Source to;
};

struct TableInfo {
  std::string name;
  bool can_have_feed = false;            // a plain or partitioned table, not a view or the like
  std::vector<std::string> primary_key;  // empty if there is none
  std::vector<ForeignKey> references;    // from this table
  std::vector<ForeignKey> referenced_by;
};

// Questions for `init` and `check`, over one connection that is opened when needed. Calls block.
// Each throws SetupError, with the mend, when what it asks about is missing or unfit.
class Catalog {
 public:
  explicit Catalog(std::string connection_string, Duration timeout = 5s);
  ~Catalog();

  ServerInfo server();
  TableInfo table(const std::string& name);

  // Also checks that this role can read the key of every row.
  std::vector<KeyType> key_types(const Source& source);

  // Whether an index starts with one of the key's columns. True for a view, where it cannot be told.
  bool is_indexed(const Source& source);

  // The first keys that a scan finds.
  std::vector<std::string> some_keys(const Source& source, std::size_t limit);

  // Checks that the feed is installed, open to this role, on a primary, and logging this source.
  void check_feed(const Source& source);

  // Checks the tables, `where` and `query` by running a lookup.
  void check_lookup(const LookupSpec& spec);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace bloomgate::postgres
