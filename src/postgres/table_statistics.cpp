#include "postgres/table_statistics.hpp"

#include <fmt/core.h>

#include <thread>

#include "base/text.hpp"
#include "postgres/connection.hpp"
#include "postgres/sql_text.hpp"

namespace bloomgate::postgres {
namespace {

constexpr Duration kCollectorInterval = 550ms;

// A partition's scans are added to its topmost parent's. {0} is "xact_" for this session's own counts.
constexpr std::string_view kScans = R"(
  WITH RECURSIVE family (member, root) AS (
    SELECT c.oid, c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'm') AND nspname !~ '^(pg_|information_schema$|bloomgate$)'
      AND c.oid NOT IN (SELECT inhrelid FROM pg_inherits)
    UNION ALL SELECT inhrelid, root FROM pg_inherits JOIN family ON inhparent = member)
  SELECT root::regclass, sum(pg_stat_get_{0}numscans(member)), coalesce(sum(scans), 0), coalesce(sum(found), 0)
  FROM family LEFT JOIN (
    SELECT indrelid, sum(pg_stat_get_{0}numscans(indexrelid)) AS scans,
           sum(pg_stat_get_{0}tuples_returned(indexrelid)) AS found
    FROM pg_index GROUP BY indrelid) indexes ON indrelid = member
  GROUP BY root)";

ScanCounts counts_in(const Result& result) {
  ScanCounts counts;
  for (const Row& row : result.rows) {
    const auto number = [&](std::size_t column) { return parse_number<double>(row[column]).value_or(0); };
    counts[row[0]] = {.all = number(1) + number(2), .sequential = number(1), .further_rows = number(3) - number(2)};
  }
  return counts;
}

std::string typed_literal(std::string_view part, KeyType type) {
  return fmt::format("({}::{})", literal(part),
                     type == KeyType::integer ? "bigint"
                     : type == KeyType::uuid  ? "uuid"
                                              : "text");
}

}  // namespace

ScanCounts rise_between(const ScanCounts& before, const ScanCounts& after) {
  ScanCounts rise;
  for (const auto& [table, now] : after) {
    const auto earlier = before.find(table);
    const Scans then = earlier == before.end() ? Scans{} : earlier->second;
    if (now.all <= then.all) continue;
    rise[table] = {now.all - then.all, now.sequential - then.sequential, now.further_rows - then.further_rows};
  }
  return rise;
}

TableStatistics::TableStatistics(Catalog& catalog)
    : catalog_(catalog),
      has_collector_(catalog.start_call().run("SELECT current_setting('server_version_num')::int < 150000").value() ==
                     "t") {}

ScanCounts TableStatistics::read() {
  // This session's own scans must be reported first, or they would turn up in a later reading.
  catalog_.start_call().run(has_collector_ ? "SELECT" : "SELECT pg_stat_force_next_flush()");
  if (has_collector_) std::this_thread::sleep_for(kCollectorInterval);
  return counts_in(catalog_.start_call().run_limited(fmt::format(kScans, "")));
}

Duration TableStatistics::report_interval() const {
  return has_collector_ ? kCollectorInterval : 1050ms;
}

std::size_t TableStatistics::other_sessions() {
  const Result count = catalog_.start_call().run(
      "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND usesysid IS NOT NULL "
      "AND pid <> pg_backend_pid() AND application_name <> 'bloomgate'");
  return parse_number<std::size_t>(count.value()).value_or(0);
}

std::set<std::string> TableStatistics::tables_read_by(const std::string& query, const Source& source,
                                                      const std::vector<std::string>& keys) {
  const std::vector<KeyType> types = catalog_.key_types(source);
  Connection& connection = catalog_.start_call();
  Transaction transaction(connection, Transaction::kSnapshot);
  const auto own_counts = [&] { return counts_in(catalog_.start_call().run(fmt::format(kScans, "xact_"))); };
  const ScanCounts before = own_counts();
  for (std::string_view key : keys) {
    std::vector<std::string> parameters;
    parameters.reserve(types.size());
    for (const KeyType type : types) parameters.push_back(typed_literal(take_until(key, kKeySeparator), type));
    catalog_.start_call().run(fmt::format("SELECT * FROM {} answer", enclose(query, parameters, "query")));
  }
  std::set<std::string> tables;
  for (const auto& [table, scans] : rise_between(before, own_counts())) tables.insert(table);
  transaction.commit();
  return tables;
}

}  // namespace bloomgate::postgres
