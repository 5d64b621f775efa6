#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/clock.hpp"
#include "postgres/error.hpp"
#include "postgres/lookup_pool.hpp"
#include "postgres/source.hpp"

namespace bloomgate::postgres {

class Connection;

struct ServerInfo {
  std::string version;
  std::string database;
  std::string role;
  bool is_standby = false;
  bool is_read_only = false;  // for this role's transactions
};

// Tables are named as a config would name them.
struct ForeignKey {
  Source from;
  Source to;
};

struct TableInfo {
  std::string name;
  bool can_have_feed = false;   // a plain or partitioned table, not a view or the like
  bool has_partitions = false;  // or tables that inherit from it
  // The tables that PostgreSQL's statistics show a read of this one under: itself, the table that it is a partition
  // of, or those behind a view.
  std::vector<std::string> counted_as;
  std::vector<std::string> columns;
  std::vector<std::vector<std::string>> unique_keys;  // the primary key first
  std::vector<ForeignKey> references;                 // from this table
  std::vector<ForeignKey> referenced_by;
};

// Questions for `init` and `check`, over one connection that is opened when needed. Calls block.
// Each throws SetupError, with the mend, when what it asks about is missing or unfit.
class Catalog {
 public:
  explicit Catalog(std::string connection_string, Duration timeout = 5s);
  ~Catalog();

  ServerInfo server();
  // The answer is remembered, and lasts as long as the catalog.
  const TableInfo& table(const std::string& name);

  // The tables and views that this role can read, without partitions.
  std::vector<std::string> table_names();

  // Also checks that this role can read the key of every row.
  std::vector<KeyType> key_types(const Source& source);

  // Whether key_types() would succeed.
  bool can_be_key(const Source& source);

  // Whether an index starts with one of the key's columns. True for a view, where it cannot be told.
  bool is_indexed(const Source& source);

  // The first keys that a scan finds.
  std::vector<std::string> some_keys(const Source& source, std::size_t limit);

  // About two dozen keys: some from all over the table, the highest, and for each foreign key some that have a row at
  // its other end.
  std::vector<std::string> varied_keys(const Source& source);

  // Each part of the key must be canonical for its column's type.
  bool has_key(const Source& source, const std::string& key);

  // Checks that the feed is installed, open to this role, on a primary, and logging this source.
  void check_feed(const Source& source);

  // Checks the tables, `where` and `query` by running a lookup.
  void check_lookup(const LookupSpec& spec);

 private:
  friend class TableStatistics;
  Connection& start_call();

  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace bloomgate::postgres
