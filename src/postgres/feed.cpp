#include "postgres/feed.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "base/text.hpp"
#include "postgres/connection.hpp"
#include "postgres/report.hpp"
#include "postgres/sql_text.hpp"

namespace bloomgate::postgres {
namespace {

constexpr std::uint64_t kPruneBatch = 200'000;
constexpr std::string_view kStatementTimeout = "57014";

std::string changes_between(std::string_view source_id, const Cursor& from, const Cursor& to) {
  return fmt::format("bloomgate.changes({}, {}, {})", source_id,
                     literal(from.snapshot.empty() ? "1:1:" : from.snapshot), literal(to.snapshot));
}

std::uint64_t number(const std::string& text) {
  return parse_number<std::uint64_t>(text).value_or(0);
}

// How the last poll ended. A huge transaction that is open or rolled back leaves rows that a poll must step over,
// and that no LIMIT bounds; the cursor has to get past them.
enum class Pace {
  normal,
  failed,    // the next poll has a server-side timeout, to tell a slow scan from an outage
  too_slow,  // the next poll reads no changes, and reports an overflow for every source
};

}  // namespace

struct Feed::Impl {
  Connection connection;
  bool checked = false;
  std::map<Source, Binding> known;  // kept across failures, so that many sources can be bound under short deadlines

  std::vector<Source> sources;  // of the last poll, as are the next four
  std::vector<Binding> bindings;
  std::string argument;  // empty: the bindings are outdated
  Cursor cursor;
  std::string backend;
  Pace pace = Pace::normal;
  Instant next_recheck;

  explicit Impl(std::string connection_string) : connection(std::move(connection_string)) {}

  // Runs `call` by the deadline. If the server refuses it, finds out why.
  template <class Call>
  auto within(Duration timeout, Call call) {
    connection.set_deadline(steady_now() + timeout);
    if (!checked) require_feed(connection);
    checked = true;
    try {
      return call();
    } catch (const Refusal& refusal) {
      checked = false;
      known.clear();
      argument.clear();
      require_feed(connection);
      throw SetupError(fmt::format("the change feed failed ({}): run \"bloomgate install\"", refusal.what()));
    }
  }

  void bind_sources() {
    std::erase_if(known, [&](const auto& entry) { return std::ranges::count(sources, entry.first) == 0; });
    bindings.clear();
    for (const Source& source : sources) {
      if (!known.contains(source)) {
        Transaction transaction(connection, Transaction::kSnapshot);
        known[source] = bind_source(connection, source);
        transaction.commit();
      }
      bindings.push_back(known[source]);
    }
    argument = sources_argument(bindings);
    backend.clear();
  }

  void recheck_unwatchable(Instant now) {
    if (now < next_recheck) return;
    next_recheck = now + 1s;
    if (std::erase_if(known, [](const auto& entry) { return !entry.second.is_watchable; }) > 0) argument.clear();
  }

  std::string ask(const Cursor& since) {
    const Pace before = std::exchange(pace, Pace::failed);
    const bool may_be_unmoved = !backend.empty() && since == cursor;
    const std::string sql =
        fmt::format("SELECT bloomgate.poll({},{},{},{})", literal(since.snapshot), may_be_unmoved ? backend : "0",
                    argument, before == Pace::too_slow ? 0 : kMaxChangesPerPoll);
    try {
      const bool is_plain = before == Pace::normal && !connection.defaults_to_serializable();
      std::string text = (is_plain ? connection.run(sql) : connection.run_limited(sql)).value();
      pace = Pace::normal;
      return text;
    } catch (const Setback& setback) {
      if (setback.sqlstate == kStatementTimeout && before != Pace::normal) pace = Pace::too_slow;
      throw;
    }
  }

  // Nothing if a fingerprint has changed, so that a source must be bound again.
  std::optional<Poll> try_poll(const Cursor& since) {
    if (argument.empty()) bind_sources();
    const std::string text = ask(since);
    if (text.empty()) return Poll{};

    Report report = parse_report(text, bindings);
    Poll& poll = report.poll;
    for (std::size_t i = 0; i < sources.size(); ++i) {
      if (poll.states[i].fingerprint != bindings[i].seen) {
        known.erase(sources[i]);
        argument.clear();
      }
      bindings[i].state.layout = poll.states[i].layout;
      poll.states[i] = bindings[i].state;
    }
    if (argument.empty()) return std::nullopt;

    if (poll.cursor.epoch == 0 || poll.cursor.epoch != since.epoch) {
      poll.changes.assign(sources.size(), {});
      poll.messages.clear();
    }
    cursor = poll.cursor;
    backend = std::move(report.backend);
    return std::move(poll);
  }
};

Feed::Feed(std::string connection_string) : impl_(std::make_unique<Impl>(std::move(connection_string))) {}

Feed::~Feed() = default;

Poll Feed::poll(const Cursor& since, std::span<const Source> sources, Duration timeout) {
  if (!std::ranges::equal(sources, impl_->sources)) {
    impl_->sources.assign(sources.begin(), sources.end());
    impl_->argument.clear();
  }
  impl_->recheck_unwatchable(steady_now());
  return impl_->within(timeout, [&] {
    std::optional<Poll> poll;
    while (!poll) poll = impl_->try_poll(since);
    return std::move(*poll);
  });
}

LogState Feed::replay(const Source& source, const Cursor& from, const Cursor& to, const ChangeHandler& on_change,
                      Duration timeout) {
  return impl_->within(timeout, [&] {
    Connection& connection = impl_->connection;
    Transaction transaction(connection, Transaction::kSnapshot);
    const Binding binding = bind_source(connection, source);
    // An empty replay would pass for "nothing changed".
    if (!binding.state.problem.empty()) throw SetupError(binding.state.problem);
    std::string key;
    connection.copy("SELECT delta, key FROM " + changes_between(binding.id, from, to), [&](std::string_view line) {
      const int count = parse_number<int>(take_until(line, '\t')).value_or(0);
      decode_key(key, line, binding.columns);
      on_change(key, count);
    });
    const Poll position = current_position(connection);
    transaction.commit();
    return LogState{position.cursor.epoch, position.horizon};
  });
}

std::vector<Message> Feed::retained_messages(const Cursor& to, Duration timeout) {
  const std::string sql = fmt::format("SELECT key FROM {} ORDER BY xid", changes_between("0", {}, to));
  const Result result = impl_->within(timeout, [&] { return impl_->connection.run_limited(sql); });
  std::vector<Message> messages;
  messages.reserve(result.rows.size());
  for (const Row& row : result.rows) messages.push_back(decode_message(row[0]));
  return messages;
}

void Feed::publish(const Message& message, Duration timeout) {
  const std::string sql = fmt::format("SELECT bloomgate.publish({})", literal(encode_message(message)));
  impl_->within(timeout, [&] { impl_->connection.run_limited(sql); });
}

void Feed::reseed(Duration timeout) {
  impl_->within(timeout, [&] { impl_->connection.run_limited("SELECT bloomgate.reseed()"); });
}

std::uint64_t Feed::prune(Duration retention, Duration timeout) {
  // In batches, so that a backlog shrinks even if the deadline passes.
  const std::string sql = fmt::format("SELECT bloomgate.prune('{:f} seconds', {})", to_seconds(retention), kPruneBatch);
  return impl_->within(timeout, [&] {
    std::uint64_t total = 0;
    for (std::uint64_t deleted = kPruneBatch; deleted == kPruneBatch; total += deleted) {
      deleted = number(impl_->connection.run_limited(sql).value());
    }
    return total;
  });
}

LogSize Feed::log_size(Duration timeout) {
  const Result result = impl_->within(timeout, [&] {
    return impl_->connection.run_limited(
        "SELECT pg_total_relation_size(log), pg_stat_get_live_tuples(log) "
        "FROM CAST('bloomgate.change_log' AS regclass) log");
  });
  return {number(result.rows[0][0]), number(result.rows[0][1])};
}

void Feed::interrupt() {
  impl_->connection.interrupt();
}

}  // namespace bloomgate::postgres
