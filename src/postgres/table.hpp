#pragma once

#include <span>
#include <string>
#include <vector>

#include "postgres/connection.hpp"
#include "postgres/source.hpp"

namespace bloomgate::postgres {

// A source as the catalog has it.
struct Table {
  std::string oid;
  std::string name;  // qualified and quoted
  char kind = 'r';   // pg_class.relkind
  std::vector<std::string> columns;
  std::vector<KeyType> key_types;
  std::string unreadable;  // if set, why this role cannot read every row, and the mend

  bool can_have_feed() const { return kind == 'r' || kind == 'p'; }
  std::vector<std::string> quoted_columns() const;
  std::string column_list() const;
  // "FROM ... WHERE ..." for the rows that have a key. `sampling` is a TABLESAMPLE clause.
  std::string keyed_rows(std::string_view sampling = {}) const;
};

// Throws SetupError where to_regclass() would fail, without ending the transaction as that would.
void require_schema_usage(Connection& connection, const std::string& table);

// Throws SetupError for a missing table or column, and for a type that cannot be a key.
Table find_table(Connection& connection, const Source& source);

// The tables of one key set. Also throws if this role cannot read all of one, or if their keys differ in type.
std::vector<Table> find_readable_tables(Connection& connection, std::span<const Source> sources);

}  // namespace bloomgate::postgres
