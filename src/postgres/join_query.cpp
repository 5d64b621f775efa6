#include "postgres/join_query.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.hpp"
#include "base/text.hpp"
#include "postgres/key_text.hpp"
#include "postgres/sql_text.hpp"

namespace bloomgate::postgres {
namespace {

// Joins compare texts, so a text column can hold a value of any type. The reverse would make a cast fail.
void require_comparable(const Table& wanted, const Table& from) {
  const auto can_hold = [](KeyType column, KeyType value) { return column == value || is_text(column); };
  if (std::ranges::equal(wanted.key_types, from.key_types, can_hold)) return;
  throw SetupError(fmt::format("({}) of {} differs in type from ({}) of {}, so the two cannot be joined",
                               wanted.column_list(), wanted.name, from.column_list(), from.name));
}

std::string text_array(std::span<const std::string> expressions) {
  return fmt::format(R"(ARRAY[{}::text COLLATE "default"])", join(expressions, R"(::text COLLATE "default", )"));
}

}  // namespace

JoinQuery::JoinQuery(Connection& connection, std::span<const Table> key_tables, std::span<const Dependency> depends_on)
    : key_tables_(key_tables.size()) {
  try {
    for (const Table& table : key_tables) nodes_.push_back({table});
    for (const Dependency& each : depends_on) nodes_.push_back({find_table(connection, each.source), each.is_join()});
    for (std::size_t i = 0; i < depends_on.size(); ++i) {
      if (depends_on[i].is_join()) add_edges(connection, key_tables_ + i, depends_on[i].from);
    }
    require_reachable();
    for (const Node& node : nodes_) {
      if (node.edges.empty() || node.table.columns.empty()) continue;
      if (!node.table.unreadable.empty()) throw SetupError(node.table.unreadable);
      if (!node.is_join) require_comparable(node.table, key_tables[0]);
    }
  } catch (const SetupError& fault) {
    throw SetupError(fmt::format("depends_on: {}", fault.what()));
  }
}

void JoinQuery::add_edges(Connection& connection, std::size_t to, const Source& from) {
  const Table table = find_table(connection, from);
  require_comparable(nodes_[to].table, table);
  for (Node& node : nodes_) {
    if (node.table.oid == table.oid) node.edges.push_back({to, table.quoted_columns()});
  }
}

void JoinQuery::require_reachable() const {
  std::vector<JoinedValues> reached(nodes_.size());
  for (std::size_t i = 0; i < nodes_.size(); ++i) {
    if (!nodes_[i].is_join) mark_whole(i, reached);
  }
  for (std::size_t i = 0; i < nodes_.size(); ++i) {
    if (reached[i].is_whole_table) continue;
    throw SetupError(
        fmt::format(R"(the "from" of {} names a table that no other entry reaches)", nodes_[i].table.name));
  }
}

// From one value of a node, to the values that its rows hold. NULL stands for the values of too many rows.
std::string JoinQuery::step_sql(std::size_t index) const {
  const auto& [table, is_join, edges] = nodes_[index];
  std::vector<std::string> conditions;
  for (const std::string& column : table.quoted_columns()) {
    const std::size_t part = conditions.size();
    // CASE keeps another node's value from being cast.
    conditions.push_back(fmt::format("found.{} = (CASE WHEN reached.node = {} THEN reached.value[{}] END)::{}", column,
                                     index, part + 1, widest_type(table.key_types[part])));
  }
  std::vector<std::string> columns;
  std::vector<std::string> targets;
  for (const Edge& edge : edges) {
    targets.push_back(fmt::format("({}, value_{})", edge.to, columns.size()));
    columns.push_back(fmt::format("{} AS value_{}", text_array(edge.columns), columns.size()));
  }
  return fmt::format(
      "SELECT edge.node, CASE WHEN total <= {0} THEN edge.value END "
      "FROM (SELECT *, count(*) OVER () AS total "
      "FROM (SELECT {1} FROM {2} found WHERE reached.node = {3} AND {4} LIMIT {0} + 1) limited) counted, "
      "LATERAL (VALUES {5}) edge (node, value) WHERE total > {0} OR array_position(edge.value, NULL) IS NULL",
      kMaxJoinedValues, join(columns, ", "), table.name, index, join(conditions, " AND "), join(targets, ", "));
}

// Each node but a join starts with one value. No node gets more than the limit from each edge that leaves one of those.
std::size_t JoinQuery::row_limit() const {
  std::size_t rows = nodes_.size() + 1;
  for (const Node& node : nodes_) rows += node.edges.size() * kMaxJoinedValues;
  return rows;
}

// A line for each value: its node, then its parts, in COPY's text format. PostgreSQL stops recursing at the LIMIT.
std::string JoinQuery::sql(std::span<const std::string> key_parts) const {
  std::vector<std::string> starts;
  std::vector<std::string> steps;
  for (std::size_t i = 0; i < nodes_.size(); ++i) {
    if (nodes_[i].edges.empty() || nodes_[i].table.columns.empty()) continue;
    if (!nodes_[i].is_join) starts.push_back(fmt::format("({}, {})", i, text_array(key_parts)));
    steps.push_back(step_sql(i));
  }
  if (starts.empty()) return "'0'::text";
  return fmt::format(
      R"((WITH RECURSIVE reached (node, value) AS (VALUES {} UNION SELECT step.* FROM reached, LATERAL ({}) step) )"
      R"(SELECT string_agg(concat(node, (SELECT string_agg(E'\t' || )"
      R"(replace(replace(replace(part, E'\\', E'\\\\'), E'\t', E'\\t'), E'\n', E'\\n'), '' ORDER BY place) )"
      R"(FROM unnest(value) WITH ORDINALITY parts (part, place))), E'\n') )"
      R"(FROM (SELECT * FROM reached LIMIT {}) bounded))",
      join(starts, ", "), join(steps, " UNION ALL "), row_limit());
}

void JoinQuery::mark_whole(std::size_t index, std::vector<JoinedValues>& reached) const {
  if (std::exchange(reached[index].is_whole_table, true)) return;
  for (const Edge& edge : nodes_[index].edges) mark_whole(edge.to, reached);
}

std::vector<JoinedValues> JoinQuery::parse(std::string_view text) const {
  std::vector<JoinedValues> reached(nodes_.size());
  std::size_t rows = 0;
  for (; !text.empty(); ++rows) {
    std::string_view line = take_until(text, '\n');
    const bool has_value = line.find('\t') != std::string_view::npos;
    const std::size_t index = parse_number<std::size_t>(take_until(line, '\t')).value_or(0);
    if (!nodes_.at(index).is_join) continue;
    const std::vector<KeyType>& types = nodes_[index].table.key_types;
    std::string& value = reached[index].values.emplace_back();
    append_unescaped(value, line);
    normalize_key(value, types);
    const bool has_other_spellings = std::ranges::count(types, KeyType::caseless_text) > 0 && !is_ascii(value);
    if (!has_value || has_other_spellings || reached[index].values.size() > kMaxJoinedValues)
      mark_whole(index, reached);
  }
  // The search is breadth first, so when it is cut off, only the steps from its starting values are sure to be whole.
  const bool was_cut_off = rows >= row_limit();
  for (const Node& node : nodes_) {
    if (!node.table.columns.empty() && !(was_cut_off && node.is_join)) continue;
    for (const Edge& edge : node.edges) mark_whole(edge.to, reached);
  }
  reached.erase(reached.begin(), reached.begin() + static_cast<std::ptrdiff_t>(key_tables_));
  return reached;
}

}  // namespace bloomgate::postgres
