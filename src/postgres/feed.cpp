#include "postgres/feed.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "base/text.hpp"
#include "postgres/connection.hpp"
#include "postgres/key_text.hpp"
#include "postgres/log_reader.hpp"
#include "postgres/quick_poll.hpp"
#include "postgres/report.hpp"
#include "postgres/snapshot.hpp"
#include "postgres/sql_text.hpp"

namespace bloomgate::postgres {
namespace {

constexpr std::uint64_t kPruneBatch = 200'000;
constexpr std::string_view kStatementTimeout = "57014";
constexpr int kMaxAttempts = 20;
// Some mends, such as a grant, alter no watched table. Nor does a direct write to the catalog.
constexpr Duration kProblemRecheck = 1s;
constexpr Duration kCatalogRecheck = 30s;

std::string changes_between(const Cursor& from, const Cursor& to) {
  return fmt::format("bloomgate.changes({}, {})", literal(from.snapshot.empty() ? "1:1:" : from.snapshot),
                     literal(to.snapshot));
}

// How the last poll ended. A huge transaction that is open or rolled back leaves rows that a poll must step over,
// and that no LIMIT bounds; the cursor has to get past them.
enum class Pace {
  normal,
  failed,    // the next poll has a server-side timeout, to tell a slow scan from an outage
  too_slow,  // the next poll reads no changes, and reports an overflow for every source
};

}  // namespace

// A poll is quick if a report has been made since its plan was, and nothing else calls for one.
struct Feed::Impl {
  Connection connection;
  QuickPoll quick{connection};
  std::function<void()> on_bulk;
  bool checked = false;
  std::map<Source, Binding> known;  // kept across failures

  std::vector<Source> sources;  // of the last poll, as are the next four
  std::vector<Binding> bindings;
  std::string argument;  // empty: the bindings are outdated
  LogReader reader;
  Cursor cursor;

  Report last;  // without its changes
  Instant next_report;
  bool is_report_due = false;
  Pace pace = Pace::normal;

  explicit Impl(std::string connection_string) : connection(std::move(connection_string)) {}

  // Runs `call` under the timeout. If the server refuses it, finds out why.
  template <class Call>
  auto within(Duration timeout, Call call) {
    connection.set_timeout_for_each_call(timeout);
    if (!checked) require_feed(connection);
    checked = true;
    try {
      return call();
    } catch (const Refusal& refusal) {
      checked = false;
      forget_bindings();
      require_feed(connection);
      throw SetupError(fmt::format("the change feed failed ({}): run \"bloomgate install\"", refusal.what()));
    }
  }

  void forget_bindings() {
    known.clear();
    argument.clear();
  }

  const Binding& bind(const Source& source) {
    if (!known.contains(source)) {
      Transaction transaction(connection, Transaction::kSnapshot);
      Binding binding = bind_source(connection, source);
      transaction.commit();
      known[source] = std::move(binding);
    }
    return known[source];
  }

  void bind_sources() {
    std::erase_if(known, [&](const auto& entry) { return std::ranges::count(sources, entry.first) == 0; });
    bindings.clear();
    for (const Source& source : sources) bindings.push_back(bind(source));
    connection.drop_answers();
    reader = LogReader(bindings);
    quick.watch(bindings);
    argument = sources_argument(bindings);
  }

  void recheck_problems() {
    for (std::size_t i = 0; i < bindings.size(); ++i) {
      if (bindings[i].state.problem.empty()) continue;
      known.erase(sources[i]);
      const Binding& now = bind(sources[i]);
      if (now.state.problem != bindings[i].state.problem || now.seen != bindings[i].seen) argument.clear();
    }
  }

  // Whether the last report still says all that the log does not, if nothing was altered.
  bool can_rely_on_report(const Cursor& since) const {
    return since.epoch != 0 && since.epoch == cursor.epoch && since.clock <= cursor.clock &&
           last.poll.problem.empty() && !is_report_due && steady_now() < next_report;
  }

  // Nothing if it takes a report.
  std::optional<Poll> try_quickly(const Cursor& since) {
    const QuickPoll::Answer answer = quick.take(since.epoch == 0 ? "" : since.snapshot);
    if (answer.is_bulk && on_bulk) on_bulk();
    if (answer.needs_report || !can_rely_on_report(since)) return std::nullopt;
    if (answer.snapshot.empty() || (answer.snapshot == since.snapshot && since == cursor)) return Poll{};
    Poll poll{true, {since.epoch, answer.snapshot, Snapshot(answer.snapshot).clock()}, last.poll.horizon};
    if (reader.read(answer.rows, answer.first_row, since.snapshot, poll)) return std::nullopt;
    return poll;
  }

  Rows ask_for_report(const Cursor& since, Pace before) {
    try {
      return connection.query(fmt::format("{}SELECT * FROM bloomgate.report({}, {}, {})", connection.limits(),
                                          since.epoch == 0 ? "NULL" : literal(since.snapshot), argument,
                                          before == Pace::too_slow ? 0 : kMaxChangesPerPoll));
    } catch (const Setback& setback) {
      if (setback.sqlstate == kStatementTimeout && before != Pace::normal) pace = Pace::too_slow;
      throw;
    }
  }

  // False if the report came from a session that has since been left.
  bool check_server(const Report& report) {
    if (report.server == last.server && report.is_read_only == last.is_read_only) return true;
    const std::uint64_t session = connection.session();
    checked = false;
    connection.require_primary();
    checked = true;
    return connection.session() == session;
  }

  // Nothing if a fingerprint has changed, so that a source must be bound again.
  std::optional<Poll> try_report(const Cursor& since, Pace before) {
    const Rows rows = ask_for_report(since, before);
    Report report = parse_report(rows.at(0, 3), bindings.size());
    if (!check_server(report)) return std::nullopt;
    bool has_problem = false;
    for (std::size_t i = 0; i < sources.size(); ++i) {
      SourceState& state = report.poll.states[i];
      if (state.fingerprint != bindings[i].seen) {
        known.erase(sources[i]);
        argument.clear();
      }
      bindings[i].state.layout = state.layout;
      state = bindings[i].state;
      has_problem |= !state.problem.empty();
    }
    if (argument.empty()) return std::nullopt;

    if (report.poll.cursor.epoch != cursor.epoch) quick.forget_reports();
    quick.note_report(report.server);
    is_report_due = false;
    next_report = std::min(next_report, steady_now() + (has_problem ? kProblemRecheck : kCatalogRecheck));
    last = std::move(report);
    Poll poll = last.poll;
    reader.read(poll.cursor.epoch == since.epoch ? rows : Rows(), 1, {}, poll);
    return poll;
  }

  Poll poll(const Cursor& since) {
    const Pace before = pace;
    bool may_repeat = true;
    for (int attempt = 0; attempt < kMaxAttempts; ++attempt) {
      if (steady_now() >= next_report) {
        if (!argument.empty()) recheck_problems();
        is_report_due = true;
        next_report = Instant::max();
      }
      if (argument.empty()) bind_sources();
      pace = Pace::failed;
      std::optional<Poll> poll;
      try {
        if (before == Pace::normal) poll = try_quickly(since);
      } catch (const ConnectionLost&) {  // perhaps while it was idle
        if (!std::exchange(may_repeat, false)) throw;
        continue;
      } catch (const Refusal&) {  // perhaps a function that it names is gone
        if (!std::exchange(may_repeat, false)) throw;
        forget_bindings();
        continue;
      }
      if (!poll) poll = try_report(since, before);
      if (!poll) continue;
      pace = Pace::normal;
      if (poll->moved) cursor = poll->cursor;
      return std::move(*poll);
    }
    throw Outage("the watched tables keep being altered");
  }
};

Feed::Feed(std::string connection_string, std::function<void()> on_bulk)
    : impl_(std::make_unique<Impl>(std::move(connection_string))) {
  impl_->on_bulk = std::move(on_bulk);
}

Feed::~Feed() = default;

Poll Feed::poll(const Cursor& since, std::span<const Source> sources, Duration timeout) {
  if (!std::ranges::equal(sources, impl_->sources)) {
    impl_->sources.assign(sources.begin(), sources.end());
    impl_->argument.clear();
  }
  return impl_->within(timeout, [&] { return impl_->poll(since); });
}

void Feed::let_cursor_lag(bool may_lag) {
  impl_->quick.allow_brief(may_lag);
}

void Feed::send_ahead(Duration timeout) {
  Impl& feed = *impl_;
  feed.connection.set_timeout_for_each_call(timeout);
  try {
    const bool is_quick = feed.pace == Pace::normal && !feed.argument.empty() && feed.can_rely_on_report(feed.cursor);
    if (!is_quick || !feed.quick.send(feed.cursor.snapshot)) feed.connection.drop_answers();
  } catch (const std::exception&) {
    feed.connection.abandon();  // poll() starts afresh, and reports what is wrong
  }
}

std::size_t Feed::polls_ahead() const {
  return impl_->connection.unanswered();
}

bool Feed::await_answer(Duration timeout) {
  return impl_->connection.await_answer(timeout);
}

void Feed::cancel_polls_ahead() {
  if (polls_ahead() > 0) impl_->connection.abandon();
}

LogState Feed::replay(const Source& source, const Cursor& from, const Cursor& to, const ChangeHandler& on_change,
                      Duration timeout) {
  return impl_->within(timeout, [&] {
    Connection& connection = impl_->connection;
    Transaction transaction(connection, Transaction::kSnapshot);
    const Binding binding = bind_source(connection, source);
    // An empty replay would pass for "nothing changed".
    if (!binding.state.problem.empty()) throw SetupError(binding.state.problem);
    LogReader reader({&binding, 1});
    const LogReader::Handler pass_on = [&](std::size_t, std::string_view key, int count) { on_change(key, count); };
    std::string records;
    connection.copy(
        fmt::format("SELECT delta, key FROM {} WHERE source = {}", changes_between(from, to), binding.table),
        [&](std::string_view line) {
          const int delta = parse_number<int>(take_until(line, '\t')).value_or(0);
          records.clear();
          append_unescaped(records, line);
          reader.read_row(binding.table, delta, records, pass_on);
        });
    const Poll position = current_position(connection);
    transaction.commit();
    return LogState{position.cursor.epoch, position.horizon};
  });
}

std::vector<Message> Feed::retained_messages(const Cursor& to, Duration timeout) {
  const std::string sql = fmt::format("SET LOCAL row_security = off; SELECT key FROM {} WHERE source = 0 ORDER BY xid",
                                      changes_between({}, to));
  const Result result = impl_->within(timeout, [&] { return impl_->connection.run_limited(sql); });
  std::vector<Message> messages;
  messages.reserve(result.rows.size());
  for (const Row& row : result.rows) messages.push_back(decode_message(row[0]));
  return messages;
}

void Feed::publish(const Message& message, Duration timeout) {
  const std::string sql = fmt::format("SELECT bloomgate.publish({})", literal(encode_message(message)));
  impl_->within(timeout, [&] { impl_->connection.run_writing(sql); });
}

void Feed::reseed(Duration timeout) {
  impl_->within(timeout, [&] { impl_->connection.run_writing("SELECT bloomgate.reseed()"); });
}

std::uint64_t Feed::prune(Duration retention, Duration timeout) {
  // In batches, so that a backlog shrinks even if the deadline passes.
  const std::string sql = fmt::format("SELECT bloomgate.prune('{:f} seconds', {})", to_seconds(retention), kPruneBatch);
  return impl_->within(timeout, [&] {
    std::uint64_t total = 0;
    for (std::uint64_t deleted = kPruneBatch; deleted > kPruneBatch / 2; total += deleted) {
      deleted = number_or_zero(impl_->connection.run_writing(sql).value());
    }
    return total;
  });
}

void Feed::look_for_primary(Duration timeout) {
  impl_->connection.abandon();
  impl_->connection.set_timeout_for_each_call(timeout);
  impl_->connection.require_primary();
}

LogSize Feed::log_size(Duration timeout) {
  const Result result = impl_->within(timeout, [&] {
    return impl_->connection.run_limited(
        "SELECT pg_total_relation_size(log), pg_stat_get_live_tuples(log) "
        "FROM CAST('bloomgate.change_log' AS regclass) log");
  });
  return {number_or_zero(result.rows[0][0]), number_or_zero(result.rows[0][1])};
}

void Feed::interrupt() {
  impl_->connection.interrupt();
}

}  // namespace bloomgate::postgres
