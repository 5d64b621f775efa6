#include "postgres/quick_poll.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/hash.hpp"
#include "postgres/snapshot.hpp"
#include "postgres/sql_text.hpp"

namespace bloomgate::postgres {
namespace {

constexpr std::string_view kNoSuchStatement = "26000";

constexpr int kMaxRows = 4096;
constexpr std::size_t kMaxCheckedPlans = 1000;

// The brief statement reads from the oldest transaction that was open. So it gives some rows twice, and steps over
// those of open transactions each time. These limits keep that cheap.
constexpr Duration kLongestLag = 100ms;
constexpr Duration kLongTransaction = 20ms;
constexpr int kMaxReread = 64;

// The planner drops each CASE, but only after it has noted that the plan depends on all that the CASE names.
// In the first row, all that follows the snapshot stays the same only while nothing was altered.
constexpr std::string_view kWhole = R"(
  SELECT NULL::xid8, NULL::bigint, NULL::smallint, concat(pg_current_snapshot(), E'\t', bloomgate.plan_id(), ' ',
    current_setting('default_transaction_read_only'){}, CASE WHEN false THEN ARRAY[{}]::text END)
  UNION ALL SELECT * FROM bloomgate.changes($1::pg_snapshot, pg_current_snapshot()) LIMIT {})";

constexpr std::string_view kBrief = R"(
  SELECT xid, source, delta, bloomgate.sendable(key), pg_current_snapshot() FROM bloomgate.change_log
  WHERE xid >= $1::xid8 AND xid < pg_snapshot_xmax(pg_current_snapshot())
    AND bloomgate.announce_plan() AND CASE WHEN false THEN ARRAY[{}] IS NULL ELSE true END LIMIT {})";
constexpr int kSnapshotColumn = 4;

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
  whole_ = fmt::format(kWhole, names.empty() ? "" : fmt::format(", ARRAY[{}]", fmt::join(lookups, ", ")),
                       fmt::join(objects, ", "), kMaxRows + 1);
  brief_ = names.empty() ? fmt::format(kBrief, fmt::join(objects, ", "), kMaxRows + 1) : "";
  id_ = fmt::format("{:016x}", hash64(whole_));
  forget_reports();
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
      connection_.run(fmt::format("DEALLOCATE ALL; PREPARE bloomgate_poll AS {}; {}", whole_,
                                  brief_.empty() ? "" : "PREPARE bloomgate_brief_poll AS " + brief_));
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

bool QuickPoll::suits_brief(const std::string& since) const {
  if (!is_brief_allowed_ || brief_.empty() || since.empty() || checked_news_.empty()) return false;
  return steady_now() < brief_until_;
}

void QuickPoll::start(const std::string& since) {
  if (route_ != Route::direct) {
    connection_.send({fmt::format("SELECT * FROM bloomgate.run_prepared('{}', $1)", id_), false, since});
  } else if (suits_brief(since)) {
    connection_.send({"bloomgate_brief_poll", true, since.substr(0, since.find(':'))});
  } else {
    connection_.send({"bloomgate_poll", true, since});
  }
}

Rows QuickPoll::receive(const std::string& since) {
  if (connection_.unanswered() == 0 && !is_prepared()) prepare();
  if (route_ == Route::serializable) return run_pooled(since, false);
  if (connection_.unanswered() == 0) start(since);
  try {
    return connection_.receive();
  } catch (const Refusal& refusal) {
    if (refusal.sqlstate == kNoSuchStatement) may_be_direct_ = false;
    throw;
  }
}

QuickPoll::Answer QuickPoll::take(const std::string& since) {
  Answer answer{.rows = receive(since)};
  if (answer.rows.columns() > kSnapshotColumn) {
    if (answer.rows.size() > 0) answer.snapshot = answer.rows.at(0, kSnapshotColumn);
    answer.needs_report = connection_.news() != checked_news_;
  } else {
    if (answer.rows.size() == 0) answer.rows = run_pooled(since, true);
    std::string_view heading = answer.rows.at(0, 3);
    answer.first_row = 1;
    answer.snapshot = take_until(heading, '\t');
    answer.needs_report = !checked_plans_.contains(heading);
    if (answer.needs_report) last_plan_ = heading;
  }
  answer.is_bulk = answer.rows.size() > kMaxRows;
  answer.needs_report |= answer.is_bulk;
  if (!answer.snapshot.empty()) note_snapshot(answer.snapshot, answer.rows.size());
  return answer;
}

void QuickPoll::note_snapshot(const std::string& snapshot, int rows) {
  const Snapshot parsed(snapshot);
  const Instant now = steady_now();
  if (xmin_ != parsed.xmin() || parsed.span() == 0) xmin_since_ = now;
  xmin_ = parsed.xmin();
  const bool is_cheap = rows <= kMaxReread && parsed.span() <= kMaxReread && now - xmin_since_ < kLongTransaction;
  brief_until_ = is_cheap ? now + kLongestLag : Instant();
}

void QuickPoll::note_report(const std::string& server) {
  if (checked_plans_.size() >= kMaxCheckedPlans) checked_plans_.clear();
  if (last_plan_.starts_with(server + ' ')) checked_plans_.insert(last_plan_);
  last_plan_.clear();
  checked_news_ = connection_.news();
}

void QuickPoll::forget_reports() {
  checked_plans_.clear();
  checked_news_.clear();
}

Rows QuickPoll::run_pooled(const std::string& since, bool with_statement) {
  return connection_.query(fmt::format("{}SELECT * FROM bloomgate.run_prepared('{}', nullif({}, ''), {})",
                                       connection_.limits(), id_, literal(since),
                                       with_statement ? literal(whole_) : "NULL"));
}

}  // namespace bloomgate::postgres
