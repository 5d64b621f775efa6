#include "postgres/catalog.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "postgres/lookup_query.hpp"
#include "postgres/report.hpp"
#include "postgres/sql_text.hpp"
#include "postgres/table.hpp"

namespace bloomgate::postgres {
namespace {

// A row for each column of the table's primary key, and of each foreign key from or to it. Those that partitions
// get from their parents are left out.
constexpr std::string_view kConstraints = R"(
  SELECT c.oid, contype, conrelid = {0}, confrelid = {0}, conrelid::regclass, own.attname, confrelid::regclass, other.attname
  FROM pg_constraint c CROSS JOIN unnest(conkey, confkey) WITH ORDINALITY AS pair (own_number, other_number, place)
  JOIN pg_attribute own ON own.attrelid = conrelid AND own.attnum = own_number
  LEFT JOIN pg_attribute other ON other.attrelid = confrelid AND other.attnum = other_number
  WHERE (contype = 'p' AND conrelid = {0}) OR (contype = 'f' AND conparentid = 0 AND {0} IN (conrelid, confrelid))
  ORDER BY conname, c.oid, place)";

void add_constraint(TableInfo& info, std::span<const Row> rows) {
  const Row& first = rows[0];
  const auto& [type, is_from_table, is_to_table] = std::tie(first[1], first[2], first[3]);
  ForeignKey key{.from = {.table = first[4]}, .to = {.table = first[6]}};
  for (const Row& row : rows) {
    key.from.columns.push_back(row[5]);
    key.to.columns.push_back(row[7]);
  }
  if (type == "p") info.primary_key = key.from.columns;
  if (type == "f" && is_from_table == "t") info.references.push_back(key);
  if (type == "f" && is_to_table == "t") info.referenced_by.push_back(key);
}

}  // namespace

struct Catalog::Impl {
  Connection connection;
  Duration timeout;

  Impl(std::string connection_string, Duration limit) : connection(std::move(connection_string)), timeout(limit) {}

  Connection& start_call() {
    connection.set_deadline(steady_now() + timeout);
    return connection;
  }

  Table readable_table(const Source& source) { return find_readable_tables(start_call(), {&source, 1})[0]; }
};

Catalog::Catalog(std::string connection_string, Duration timeout)
    : impl_(std::make_unique<Impl>(std::move(connection_string), timeout)) {}

Catalog::~Catalog() = default;

ServerInfo Catalog::server() {
  const Result result = impl_->start_call().run(
      "SELECT split_part(current_setting('server_version'), ' ', 1), current_database(), current_user, "
      "pg_is_in_recovery()");
  const Row& row = result.rows[0];
  return {.version = row[0], .database = row[1], .role = row[2], .is_standby = row[3] == "t"};
}

TableInfo Catalog::table(const std::string& name) {
  Connection& connection = impl_->start_call();
  const Table table = find_table(connection, {.table = name});
  TableInfo info{.name = connection.run(fmt::format("SELECT {}::regclass", table.oid)).value(),
                 .can_have_feed = table.can_have_feed()};
  const std::vector<Row> rows = connection.run(fmt::format(kConstraints, table.oid)).rows;
  for (auto first = rows.begin(); first != rows.end();) {
    const auto end = std::find_if(first, rows.end(), [&](const Row& row) { return row[0] != (*first)[0]; });
    add_constraint(info, {first, end});
    first = end;
  }
  return info;
}

std::vector<KeyType> Catalog::key_types(const Source& source) {
  return impl_->readable_table(source).key_types;
}

bool Catalog::is_indexed(const Source& source) {
  Connection& connection = impl_->start_call();
  const Table table = find_table(connection, source);
  if (table.kind == 'v' || table.kind == 'f') return true;
  const std::string sql = fmt::format(
      "SELECT FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0] "
      "WHERE indrelid = {} AND indisvalid AND attname = ANY ({})",
      table.oid, array_literal(table.columns));
  return !connection.run(sql).rows.empty();
}

std::vector<std::string> Catalog::some_keys(const Source& source, std::size_t limit) {
  const Table table = impl_->readable_table(source);
  return list_keys(impl_->connection, fmt::format("SELECT {} FROM {}", table.column_list(), table.name), limit);
}

void Catalog::check_feed(const Source& source) {
  Connection& connection = impl_->start_call();
  require_feed(connection);
  Transaction transaction(connection, Transaction::kSnapshot);
  std::string problem = bind_source(connection, source).state.problem;
  if (problem.empty()) problem = current_position(connection).problem;
  transaction.commit();
  if (!problem.empty()) throw SetupError(problem);
}

void Catalog::check_lookup(const LookupSpec& spec) {
  const LookupQuery checked(impl_->start_call(), spec);
}

}  // namespace bloomgate::postgres
