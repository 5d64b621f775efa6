#include "postgres/catalog.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "base/text.hpp"
#include "postgres/lookup_query.hpp"
#include "postgres/report.hpp"
#include "postgres/sql_text.hpp"
#include "postgres/table.hpp"

namespace bloomgate::postgres {
namespace {

// A row for each column of each foreign key from or to the table. Those that partitions get from their parents are
// left out.
constexpr std::string_view kForeignKeys = R"(
  SELECT c.oid, conrelid = {0}, confrelid = {0}, conrelid::regclass, own.attname, confrelid::regclass, other.attname
  FROM pg_constraint c CROSS JOIN unnest(conkey, confkey) WITH ORDINALITY AS pair (own_number, other_number, place)
  JOIN pg_attribute own ON own.attrelid = conrelid AND own.attnum = own_number
  JOIN pg_attribute other ON other.attrelid = confrelid AND other.attnum = other_number
  WHERE contype = 'f' AND conparentid = 0 AND {0} IN (conrelid, confrelid)
  ORDER BY conname, c.oid, place)";

// A row for each column of each unique index that has no expression.
constexpr std::string_view kUniqueKeys = R"(
  SELECT indexrelid, attname
  FROM pg_index CROSS JOIN unnest(indkey::int2[]) WITH ORDINALITY AS part (number, place)
  JOIN pg_attribute ON attrelid = indrelid AND attnum = number
  WHERE indrelid = {} AND indisunique AND indexprs IS NULL AND place <= indnkeyatts
  ORDER BY NOT indisprimary, indexrelid, place)";

// Goes from a view to what it selects from, and from a partition to its parent, until neither is left.
constexpr std::string_view kCountedAs = R"(
  WITH RECURSIVE step (start, next) AS (
    SELECT inhrelid, inhparent FROM pg_inherits
    UNION ALL
    SELECT ev_class, refobjid FROM pg_rewrite r JOIN pg_class v ON v.oid = ev_class AND relkind = 'v'
    JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = r.oid AND refclassid = 'pg_class'::regclass
  ), reached (id) AS (SELECT {}::oid UNION SELECT next FROM step JOIN reached ON start = id)
  SELECT id::regclass::text FROM reached JOIN pg_class ON oid = id
  WHERE relkind IN ('r', 'p', 'm', 'f') AND id NOT IN (SELECT inhrelid FROM pg_inherits) ORDER BY 1)";

// Calls `use` for each run of rows that agree in their first column.
void for_each_group(const Result& result, const std::function<void(std::span<const Row>)>& use) {
  for (auto first = result.rows.begin(); first != result.rows.end();) {
    const auto end = std::find_if(first, result.rows.end(), [&](const Row& row) { return row[0] != (*first)[0]; });
    use({first, end});
    first = end;
  }
}

std::vector<std::string> column_of(std::span<const Row> rows, std::size_t column) {
  std::vector<std::string> values;
  for (const Row& row : rows) values.push_back(row[column]);
  return values;
}

TableInfo describe_table(Connection& connection, const Table& table) {
  const auto run = [&](std::string_view sql) { return connection.run(fmt::format(fmt::runtime(sql), table.oid)); };
  const Row own = run("SELECT oid::regclass, relhassubclass FROM pg_class WHERE oid = {}").rows.at(0);
  const Result columns =
      run("SELECT attname FROM pg_attribute WHERE attrelid = {} AND attnum > 0 AND NOT attisdropped ORDER BY attnum");
  TableInfo info{.name = own[0],
                 .can_have_feed = table.can_have_feed(),
                 .has_partitions = own[1] == "t",
                 .counted_as = column_of(run(kCountedAs).rows, 0),
                 .columns = column_of(columns.rows, 0)};
  for_each_group(run(kUniqueKeys), [&](std::span<const Row> rows) { info.unique_keys.push_back(column_of(rows, 1)); });
  for_each_group(run(kForeignKeys), [&](std::span<const Row> rows) {
    const ForeignKey key{.from = {rows[0][3], column_of(rows, 4)}, .to = {rows[0][5], column_of(rows, 6)}};
    if (rows[0][1] == "t") info.references.push_back(key);
    if (rows[0][2] == "t") info.referenced_by.push_back(key);
  });
  return info;
}

std::string quoted_list(const std::vector<std::string>& columns) {
  return Table{.columns = columns}.column_list();
}

// Queries for keys, each with how many to take from it.
std::vector<std::pair<std::string, std::size_t>> key_samples(const Table& table, const TableInfo& info) {
  const std::string select = fmt::format("SELECT {} {}", table.column_list(), table.keyed_rows());
  std::vector<std::pair<std::string, std::size_t>> samples{
      {select, 2},
      {fmt::format("{} ORDER BY {} DESC", select, join(table.quoted_columns(), " DESC, ")), 3},
      {fmt::format("SELECT * FROM ({} LIMIT 20000) head ORDER BY md5(ROW(head.*)::text)", select), 8}};
  for (const ForeignKey& key : info.references) {
    samples.emplace_back(fmt::format("{} AND ROW({}) IS NOT NULL", select, quoted_list(key.from.columns)), 2);
  }
  for (const ForeignKey& key : info.referenced_by) {
    samples.emplace_back(
        fmt::format("{0} AND ({1}) IN (SELECT {2} FROM {3} WHERE ROW({2}) IS NOT NULL LIMIT 100)", select,
                    quoted_list(key.to.columns), quoted_list(key.from.columns), key.from.table),
        2);
  }
  return samples;
}

}  // namespace

struct Catalog::Impl {
  Connection connection;
  Duration timeout;
  std::map<std::string, TableInfo> tables;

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

Connection& Catalog::start_call() {
  return impl_->start_call();
}

ServerInfo Catalog::server() {
  const Result result = impl_->start_call().run(
      "SELECT split_part(current_setting('server_version'), ' ', 1), current_database(), current_user, "
      "pg_is_in_recovery(), current_setting('transaction_read_only')");
  const Row& row = result.rows[0];
  return {.version = row[0],
          .database = row[1],
          .role = row[2],
          .is_standby = row[3] == "t",
          .is_read_only = row[4] == "on"};
}

const TableInfo& Catalog::table(const std::string& name) {
  if (const auto known = impl_->tables.find(name); known != impl_->tables.end()) return known->second;
  Connection& connection = impl_->start_call();
  return impl_->tables.emplace(name, describe_table(connection, find_table(connection, {.table = name}))).first->second;
}

std::vector<std::string> Catalog::table_names() {
  const Result names = impl_->start_call().run(R"(
    SELECT c.oid::regclass::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT relispartition
      AND nspname !~ '^(pg_|information_schema$|bloomgate$)'
      AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')
    ORDER BY NOT pg_table_is_visible(c.oid), 1)");
  return column_of(names.rows, 0);
}

std::vector<KeyType> Catalog::key_types(const Source& source) {
  return impl_->readable_table(source).key_types;
}

bool Catalog::can_be_key(const Source& source) {
  try {
    return !key_types(source).empty();
  } catch (const SetupError&) {
    return false;
  }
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

std::vector<std::string> Catalog::varied_keys(const Source& source) {
  std::vector<std::string> keys;
  for (const auto& [query, count] : key_samples(impl_->readable_table(source), table(source.table))) {
    try {
      for (std::string& key : list_keys(impl_->start_call(), query, count)) {
        if (std::ranges::find(keys, key) == keys.end()) keys.push_back(std::move(key));
      }
    } catch (const std::runtime_error&) {
      // The later samples may need a right that the role lacks, or take too long without an index.
      if (keys.empty()) throw;
    }
  }
  return keys;
}

bool Catalog::has_key(const Source& source, const std::string& key) {
  const Table table = impl_->readable_table(source);
  std::vector<std::string> tests;
  std::string_view rest = key;
  for (std::size_t i = 0; i < table.columns.size(); ++i) {
    const char* cast = table.key_types[i] == KeyType::integer ? "::bigint" : "";
    tests.push_back(
        fmt::format("{} = {}{}", identifier(table.columns[i]), literal(take_until(rest, kKeySeparator)), cast));
  }
  const std::string sql = fmt::format("SELECT FROM {} WHERE {} LIMIT 1", table.name, join(tests, " AND "));
  return !impl_->connection.run_limited(sql).rows.empty();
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
