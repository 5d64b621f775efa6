#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "postgres/connection.hpp"
#include "postgres/dependency.hpp"
#include "postgres/table.hpp"

namespace bloomgate::postgres {

// The SQL that follows a route's joins from one key until it reaches nothing new.
class JoinQuery {
 public:
  // Throws SetupError, with the name, for a table or column that is missing, unreadable or of a type that cannot match.
  JoinQuery(Connection& connection, std::span<const Table> key_tables, std::span<const Dependency> depends_on);

  // An expression of type text that is never empty. `key_parts` are SQL for the key's columns.
  std::string sql(std::span<const std::string> key_parts) const;

  // Reads the expression's value. The result has an item for each entry of depends_on; only joins have values.
  std::vector<JoinedValues> parse(std::string_view text) const;

 private:
  struct Edge {
    std::size_t to;
    std::vector<std::string> columns;  // of the table that it leaves, quoted
  };

  // A way in which rows are reached: by a key table, or by an entry of depends_on.
  struct Node {
    Table table;
    bool is_join = false;
    std::vector<Edge> edges;
  };

  void add_edges(Connection& connection, std::size_t to, const Source& from);
  void require_reachable() const;
  std::string step_sql(std::size_t index) const;
  void mark_whole(std::size_t index, std::vector<JoinedValues>& reached) const;
  std::size_t row_limit() const;

  std::vector<Node> nodes_;
  std::size_t key_tables_;
};

}  // namespace bloomgate::postgres
