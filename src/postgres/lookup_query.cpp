#include "postgres/lookup_query.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "base/text.hpp"
#include "postgres/key_text.hpp"
#include "postgres/sql_text.hpp"

namespace bloomgate::postgres {
namespace {

using Status = LookupResult::Status;

constexpr unsigned kJsonOid = 114;
constexpr unsigned kPaddedTextOid = 1042;
constexpr unsigned kJsonbOid = 3802;
// The planner overrates a join's cost, and would compile the query or start parallel workers for each small batch.
constexpr std::string_view kReadOnly =
    "SET TRANSACTION READ ONLY; SET LOCAL row_security = off; SET LOCAL jit = off; "
    "SET LOCAL max_parallel_workers_per_gather = 0;";

// Errors that one key's data can cause: a bad value, several rows for one, RAISE.
bool may_be_one_keys_fault(const Refusal& refusal) {
  return refusal.sqlstate.starts_with("22") || refusal.sqlstate.starts_with("21") || refusal.sqlstate.starts_with("P0");
}

// Whether the database's encoding lacks one of the key's characters.
bool is_untranslatable(Connection& connection, std::string_view key) {
  std::string text(key);
  std::erase(text, kKeySeparator);
  try {
    connection.run("SELECT " + literal(text));
    return false;
  } catch (const Refusal& refusal) {
    return refusal.sqlstate == "22P05";
  }
}

template <class Call>
auto blaming(std::string_view option, Call call) {
  try {
    return call();
  } catch (const Refusal& refusal) {
    throw SetupError(fmt::format("PostgreSQL refuses \"{}\": {}", option, refusal.what()));
  }
}

}  // namespace

LookupQuery::LookupQuery(Connection& connection, const LookupSpec& spec) : needs_primary_(spec.has_feed) {
  if (needs_primary_) connection.require_primary();
  std::vector<Source> sources{spec.source};
  sources.insert(sources.end(), spec.extra_keys.begin(), spec.extra_keys.end());
  tables_ = find_readable_tables(connection, sources);
  if (!spec.where.empty()) where_ = " AND " + enclose(spec.where, {}, "where");

  for (std::size_t i = 1; i <= spec.source.columns.size(); ++i) parts_.push_back(fmt::format("bloomgate_key_{}", i));
  if (std::ranges::any_of(spec.depends_on, &Dependency::is_join)) joins_.emplace(connection, tables_, spec.depends_on);

  const Columns no_keys(parts_.size());
  const auto dry_run = [&](const std::string& sql) { return execute(connection, sql + " LIMIT 0").types; };
  result_types_ = blaming(where_.empty() ? "table" : "where", [&] { return dry_run(statement(no_keys)); });
  if (spec.query.empty()) return;

  const std::string query = enclose(spec.query, parts_, "query");
  blaming("query", [&] {
    const auto types =
        dry_run(fmt::format("SELECT answer.* FROM {}, LATERAL {} answer", existing_keys(no_keys, where_), query));
    const bool is_json = types.size() == 1 && (types[0] == kJsonOid || types[0] == kJsonbOid);
    // Two rows are enough to tell that there are too many.
    json_ = is_json ? fmt::format("(SELECT body FROM {} answer (body) LIMIT 2)", query)
                    : fmt::format("(SELECT row_to_json(answer.*) FROM {} answer LIMIT 2)", query);
    result_types_ = dry_run(statement(no_keys));
  });
}

LookupQuery::Columns LookupQuery::split(std::span<const std::string_view> keys) const {
  const std::vector<KeyType>& types = tables_[0].key_types;
  Columns columns(types.size());
  for (const std::string_view key : keys) {
    std::string_view rest = key;
    const bool possible =
        static_cast<std::size_t>(std::ranges::count(key, kKeySeparator)) + 1 == types.size() &&
        std::ranges::all_of(types, [&](KeyType type) { return is_canonical(take_until(rest, kKeySeparator), type); });
    if (!possible) continue;
    rest = key;
    for (auto& column : columns) column.emplace_back(take_until(rest, kKeySeparator));
  }
  return columns;
}

// A FROM item. Its columns come from the tables, so a query's parameters have the key columns' own types.
std::string LookupQuery::existing_keys(const Columns& columns, std::string_view where) const {
  std::vector<std::string> arrays;
  arrays.reserve(columns.size());
  for (std::size_t i = 0; i < columns.size(); ++i) {
    arrays.push_back(fmt::format("{}::{}[]", array_literal(columns[i]), widest_type(tables_[0].key_types[i])));
  }
  const std::string is_wanted = arrays.size() == 1 ? fmt::format("= ANY ({})", arrays[0])
                                                   : fmt::format("IN (SELECT * FROM unnest({}))", join(arrays, ", "));
  std::vector<std::string> selects;
  selects.reserve(tables_.size());
  for (const Table& table : tables_) {
    selects.push_back(fmt::format("SELECT DISTINCT {0} FROM {1} WHERE ({0}) {2}{3}", table.column_list(), table.name,
                                  is_wanted, selects.empty() ? where : ""));
  }
  return fmt::format("({}) bloomgate_keys ({})", join(selects, " UNION "), join(parts_, ", "));
}

// A row has the key's parts, then the query's JSON if there is one, then what the joins reached if there are any.
// Those have rows of their own, since a key that `where` or the query rejects may be rejected for a joined row's sake.
std::string LookupQuery::statement(const Columns& columns) const {
  const std::string found = existing_keys(columns, where_) + (json_.empty() ? "" : ", LATERAL " + json_ + " body");
  if (!joins_) return "SELECT * FROM " + found;
  return fmt::format("SELECT *, NULL::text FROM {} UNION ALL SELECT *, {}{} FROM {}", found,
                     json_.empty() ? "" : "NULL, ", joins_->sql(parts_), existing_keys(columns, {}));
}

Result LookupQuery::execute(Connection& connection, const std::string& sql) const {
  // A standby refuses READ WRITE. A pooler may have moved us to one since the last transaction.
  return connection.run_limited(
      fmt::format("{}{}{}", needs_primary_ ? "SET TRANSACTION READ WRITE;" : "", kReadOnly, sql));
}

std::vector<LookupResult> LookupQuery::run_together(Connection& connection,
                                                    std::span<const std::string_view> keys) const {
  // It runs even if no key is possible, since that too rests on the columns' types.
  Result result = execute(connection, statement(split(keys)));
  if (result.types != result_types_) throw SetupError("the key's type has changed");

  std::unordered_map<std::string, LookupResult, TextHash, std::equal_to<>> found;
  std::unordered_set<std::string_view> answered;
  for (Row& row : result.rows) {
    const auto key = std::span(row).first(parts_.size());
    std::string name = key_of(key);
    normalize_key(name, tables_[0].key_types);
    const auto entry = found.try_emplace(std::move(name), LookupResult{.status = Status::absent}).first;
    LookupResult& answer = entry->second;
    if (joins_ && !row.back().empty()) {
      answer.joins = joins_->parse(row.back());
    } else if (!answered.insert(entry->first).second) {
      answer = {Status::failed, "\"query\" gave several rows for one key: gather them with json_agg()"};
    } else {
      if (!json_.empty()) answer.text = std::move(row[key.size()]);
      if (json_.empty() || !answer.text.empty()) answer.status = Status::found;
    }
  }
  std::vector<LookupResult> results;
  results.reserve(keys.size());
  for (const std::string_view key : keys) {
    std::string name(key);
    normalize_key(name, tables_[0].key_types);
    const auto entry = found.find(name);
    results.push_back(entry == found.end() ? LookupResult{.status = Status::absent} : entry->second);
  }
  return results;
}

std::vector<LookupResult> LookupQuery::run(Connection& connection, std::span<const std::string_view> keys) const {
  try {
    return run_together(connection, keys);
  } catch (const Refusal& refusal) {
    if (!may_be_one_keys_fault(refusal)) throw;
    if (keys.size() <= 1) {
      if (!keys.empty() && is_untranslatable(connection, keys[0])) return {{.status = Status::absent}};
      return {{Status::failed, refusal.what()}};
    }
  }
  std::vector<LookupResult> results = run(connection, keys.first(keys.size() / 2));
  std::ranges::move(run(connection, keys.subspan(keys.size() / 2)), std::back_inserter(results));
  return results;
}

std::vector<std::string> list_keys(Connection& connection, std::string_view query, std::size_t limit) {
  const std::string sql = fmt::format("{}SELECT * FROM {} listed WHERE ROW(listed.*) IS NOT NULL LIMIT {}", kReadOnly,
                                      enclose(query, {}, "query"), limit);
  const Result result = blaming("query", [&] { return connection.run_limited(sql); });
  std::vector<std::string> keys;
  keys.reserve(result.rows.size());
  std::vector<KeyType> types(result.types.size(), KeyType::text);
  for (std::size_t i = 0; i < types.size(); ++i) {
    if (result.types[i] == kPaddedTextOid) types[i] = KeyType::padded_text;
  }
  for (const Row& row : result.rows) normalize_key(keys.emplace_back(key_of(row)), types);
  return keys;
}

}  // namespace bloomgate::postgres
