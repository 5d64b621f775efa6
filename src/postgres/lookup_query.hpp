#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "postgres/connection.hpp"
#include "postgres/join_query.hpp"
#include "postgres/lookup_pool.hpp"
#include "postgres/table.hpp"

namespace bloomgate::postgres {

// The SQL that answers a batch of one spec's lookups, made for the schema as it is now.
class LookupQuery {
 public:
  // Throws SetupError if the tables, `where` or `query` are unfit.
  LookupQuery(Connection& connection, const LookupSpec& spec);

  // One result for each key, from one round trip unless a key makes the query fail.
  // Throws SetupError if the schema has changed too much.
  std::vector<LookupResult> run(Connection& connection, std::span<const std::string_view> keys) const;

 private:
  using Columns = std::vector<std::vector<std::string>>;  // the keys' first parts, their second parts...

  Columns split(std::span<const std::string_view> keys) const;
  std::string existing_keys(const Columns& columns, std::string_view where) const;
  std::string statement(const Columns& columns) const;
  Result execute(Connection& connection, const std::string& sql) const;
  std::vector<LookupResult> run_together(Connection& connection, std::span<const std::string_view> keys) const;

  bool needs_primary_;
  std::vector<Table> tables_;
  std::string where_;
  std::vector<std::string> parts_;  // names for the key's columns
  std::string json_;                // a subquery for one key's JSON; empty without a query
  std::optional<JoinQuery> joins_;
  std::vector<unsigned> result_types_;
};

// The first `limit` keys that a user's query gives, without those that hold a NULL.
std::vector<std::string> list_keys(Connection& connection, std::string_view query, std::size_t limit);

}  // namespace bloomgate::postgres
