#include "postgres/quick_poll.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>

#include "base/hash.hpp"
#include "postgres/sql_text.hpp"

namespace bloomgate::postgres {
namespace {

constexpr std::string_view kNoSuchStatement = "26000";

// The planner drops the CASE, but only after it has noted that the plan depends on all that the CASE names.
constexpr std::string_view kStatement = R"(
  SELECT NULL::xid8, NULL::bigint, NULL::smallint, concat(pg_current_snapshot(), E'\t', bloomgate.plan_id(), ' ',
    current_setting('default_transaction_read_only'){}, CASE WHEN false THEN ARRAY[{}]::text END)
  UNION ALL SELECT * FROM bloomgate.changes($1::pg_snapshot, pg_current_snapshot()) LIMIT {})";

// A pooler gives its clients process IDs of its own. REPEATABLE READ takes the snapshot before the plan is checked,
// so no row is ever read under a plan that was outdated when the row was written.
constexpr std::string_view kSessionSettings = R"(
  SELECT current_setting('default_transaction_isolation'), count(set_config(name, value, false))
  FROM (VALUES ('default_transaction_isolation', 'repeatable read'), ('plan_cache_mode', 'force_generic_plan'),
               ('enable_seqscan', 'off'), ('enable_bitmapscan', 'off'), ('jit', 'off'), ('row_security', 'off'),
               ('max_parallel_workers_per_gather', '0'), ('lock_timeout', '1s')) settings (name, value)
  WHERE pg_backend_pid() = {})";

}  // namespace

void QuickPoll::watch(std::span<const Binding> bindings) {
  std::set<std::string> objects{"'bloomgate.feed_state'::regclass IS NULL", "bloomgate.feed_format() IS NULL"};
  std::set<std::string> names;
  for (const Binding& binding : bindings) {
    for (const std::string& member : binding.members) objects.insert(fmt::format("'{}'::oid IS NULL", member));
    if (!binding.logger.empty()) objects.insert(fmt::format("bloomgate.{}() IS NULL", identifier(binding.logger)));
    names.insert(binding.unsettled_names.begin(), binding.unsettled_names.end());
  }
  std::vector<std::string> lookups;
  lookups.reserve(names.size());
  for (const std::string& name : names) lookups.push_back(fmt::format("to_regclass({})::oid", literal(name)));
  statement_ = fmt::format(kStatement, names.empty() ? "" : fmt::format(", ARRAY[{}]", fmt::join(lookups, ", ")),
                           fmt::join(objects, ", "), kMaxRows + 1);
  id_ = fmt::format("{:016x}", hash64(statement_));
  session_ = 0;
}

void QuickPoll::prepare() {
  for (;;) {
    const int pid = connection_.server().backend_pid;
    const std::uint64_t session = connection_.session();
    const Row row = connection_.run(fmt::format(kSessionSettings, may_be_direct_ ? pid : 0)).rows.at(0);
    route_ = row[1] != "0" ? Route::direct : row[0] == "serializable" ? Route::serializable : Route::pooled;
    if (connection_.session() != session) continue;
    if (route_ == Route::direct) {
      connection_.run("DEALLOCATE ALL; PREPARE bloomgate_poll AS " + statement_);
      request_ = {.statement = "bloomgate_poll", .is_prepared = true};
    } else {
      request_ = {.statement = fmt::format("SELECT * FROM bloomgate.run_prepared('{}', $1)", id_)};
    }
    if (connection_.session() != session) continue;
    session_ = session;
    return;
  }
}

bool QuickPoll::send(const std::string& since) {
  if (!is_prepared() || route_ == Route::serializable) return false;
  start(since);
  return true;
}

void QuickPoll::start(const std::string& since) {
  request_.parameter = since;
  connection_.send(request_);
}

Rows QuickPoll::take(const std::string& since) {
  if (connection_.unanswered() == 0 && !is_prepared()) prepare();
  Rows rows;
  try {
    if (route_ == Route::serializable) {
      rows = run_pooled(since, false);
    } else {
      if (connection_.unanswered() == 0) start(since);
      rows = connection_.receive();
    }
  } catch (const Refusal& refusal) {
    if (refusal.sqlstate == kNoSuchStatement) may_be_direct_ = false;
    throw;
  }
  return rows.size() > 0 ? rows : run_pooled(since, true);
}

Rows QuickPoll::run_pooled(const std::string& since, bool with_statement) {
  return connection_.query(fmt::format("{}SELECT * FROM bloomgate.run_prepared('{}', nullif({}, ''), {})",
                                       connection_.limits(), id_, literal(since),
                                       with_statement ? literal(statement_) : "NULL"));
}

}  // namespace bloomgate::postgres
