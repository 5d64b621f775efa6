#include "postgres/table.hpp"

#include <fmt/core.h>

#include "postgres/sql_text.hpp"

namespace bloomgate::postgres {
namespace {

// A domain has the output function of its base type. It is written with its schema if that is not in the search_path.
KeyType key_type(const Table& table, const Row& column) {
  const auto& [name, type, output, deterministic] = std::tie(column[0], column[1], column[2], column[3]);
  if (deterministic == "f") {
    throw SetupError(
        fmt::format("column {} of {} has a nondeterministic collation, under which different texts are the same key",
                    name, table.name));
  }
  if (output == "int2out" || output == "int4out" || output == "int8out") return KeyType::integer;
  if (output == "uuid_out") return KeyType::uuid;
  if (output == "textout" || output == "varcharout") return KeyType::text;
  if (output == "bpcharout") return KeyType::padded_text;
  if (output == "citextout") {
    if (column[4] == "t") return KeyType::caseless_text;
    throw SetupError(fmt::format("column {} of {} is a citext, but in this database the lower case of I is not i", name,
                                 table.name));
  }
  if (output.ends_with(".citextout")) {
    throw SetupError(
        fmt::format("column {} of {} is a citext, whose schema must be in this role's search_path", name, table.name));
  }
  throw SetupError(fmt::format(
      "column {} of {} has type {}: a key must be smallint, integer, bigint, uuid, text, varchar, char or citext", name,
      table.name, type));
}

void add_column(Connection& connection, Table& table, const std::string& name) {
  const Spellings spellings = column_spellings(name);
  const Result found = connection.run(fmt::format(
      R"(SELECT attname, format_type(atttypid, atttypmod), (SELECT typoutput FROM pg_type WHERE oid = atttypid),
                (SELECT collisdeterministic FROM pg_collation WHERE oid = attcollation), lower('I') = 'i'
         FROM pg_attribute WHERE attrelid = {0} AND attname IN ({1}, {2}) AND attnum > 0 ORDER BY attname <> {1})",
      table.oid, literal(spellings.as_typed), literal(spellings.folded)));
  if (found.rows.empty()) {
    const Result all =
        connection.run(fmt::format("SELECT string_agg(attname, ', ' ORDER BY attnum) FROM pg_attribute "
                                   "WHERE attrelid = {} AND attnum > 0 AND NOT attisdropped",
                                   table.oid));
    throw SetupError(fmt::format("table {} has no column {}: its columns are {}", table.name, name, all.value()));
  }
  table.key_types.push_back(key_type(table, found.rows[0]));
  table.columns.push_back(found.value());
}

Result find_relation(Connection& connection, const std::string& name) {
  const Spellings spellings = table_spellings(name);
  return connection.run(fmt::format(
      R"(SELECT oid, format('%s.%I', relnamespace::regnamespace, relname), relkind, quote_ident(current_user),
                has_table_privilege(oid, 'SELECT'), row_security_active(oid)
         FROM pg_class WHERE oid = coalesce(to_regclass({}), to_regclass({})) AND relkind IN ('r', 'p', 'v', 'm', 'f'))",
      literal(spellings.as_typed), literal(spellings.folded)));
}

}  // namespace

std::vector<std::string> Table::quoted_columns() const {
  std::vector<std::string> quoted;
  quoted.reserve(columns.size());
  for (const auto& column : columns) quoted.push_back(identifier(column));
  return quoted;
}

std::string Table::column_list() const {
  return join(quoted_columns(), ", ");
}

std::string Table::keyed_rows(std::string_view sampling) const {
  return fmt::format("FROM {} {} WHERE {} IS NOT NULL", name, sampling, join(quoted_columns(), " IS NOT NULL AND "));
}

void require_schema_usage(Connection& connection, const std::string& table) {
  const Spellings spellings = table_spellings(table);
  const Result closed = connection.run(fmt::format(
      R"(SELECT quote_ident(nspname), quote_ident(current_user) FROM pg_namespace, parse_ident({}) typed, parse_ident({}) folded
         WHERE cardinality(typed) = 2 AND nspname IN (typed[1], folded[1]) AND NOT has_schema_privilege(oid, 'USAGE'))",
      literal(spellings.as_typed), literal(spellings.folded)));
  if (closed.rows.empty()) return;
  throw SetupError(fmt::format("role {1} may not use schema {0}: run GRANT USAGE ON SCHEMA {0} TO {1}",
                               closed.rows[0][0], closed.rows[0][1]));
}

Table find_table(Connection& connection, const Source& source) {
  require_schema_usage(connection, source.table);
  const Result found = find_relation(connection, source.table);
  if (found.rows.empty()) {
    const Row place =
        connection.run("SELECT current_database(), array_to_string(current_schemas(false), ', ')").rows[0];
    throw SetupError(
        fmt::format("table {} does not exist in database {} (schemas searched: {}): create it, or correct \"table\", "
                    "as schema.table "
                    "if need be",
                    source.table, place[0], place[1]));
  }
  const Row& row = found.rows[0];
  const auto& [role, may_select, has_policy] = std::tie(row[3], row[4], row[5]);
  Table table{.oid = row[0], .name = row[1], .kind = row[2][0]};
  if (may_select != "t") {
    table.unreadable = fmt::format("role {0} may not read {1}: run GRANT SELECT ON {1} TO {0}", role, table.name);
  } else if (has_policy == "t") {
    table.unreadable = fmt::format(
        "row-level security on {1} may hide rows from role {0}, which would then seem absent: run ALTER ROLE {0} "
        "BYPASSRLS",
        role, table.name);
  }
  for (const auto& column : source.columns) add_column(connection, table, column);
  return table;
}

std::vector<Table> find_readable_tables(Connection& connection, std::span<const Source> sources) {
  std::vector<Table> tables;
  for (const Source& source : sources) {
    const Table& table = tables.emplace_back(find_table(connection, source));
    if (!table.unreadable.empty()) throw SetupError(table.unreadable);
    if (table.key_types != tables[0].key_types) {
      throw SetupError(fmt::format("the key ({}) of {} differs in type from the key ({}) of {}: correct \"extra_keys\"",
                                   table.column_list(), table.name, tables[0].column_list(), tables[0].name));
    }
  }
  return tables;
}

}  // namespace bloomgate::postgres
