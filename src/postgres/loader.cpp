#include "postgres/loader.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <mutex>
#include <numeric>

#include "base/text.hpp"
#include "postgres/key_text.hpp"
#include "postgres/load_guard.hpp"
#include "postgres/report.hpp"
#include "postgres/sql_text.hpp"
#include "postgres/table.hpp"

namespace bloomgate::postgres {
namespace {

constexpr std::size_t kBatchKeys = 4096;
constexpr std::size_t kBatchBytes = 1 << 20;

// PostgreSQL 13 lacks this setting, and a server on Windows refuses it.
constexpr std::string_view kStopWhenWeHangUp = R"(DO $$ BEGIN
  PERFORM set_config('client_connection_check_interval', '500', true);
EXCEPTION WHEN undefined_object OR invalid_parameter_value THEN NULL; END $$)";

// Gathers COPY's lines as keys, in buffers that are used again.
class KeyBatch {
 public:
  void add(std::string_view line, std::span<const KeyType> types) {
    const std::size_t start = text_.size();
    append_unescaped(text_, line);
    normalize_key(text_, types, start);
    ends_.push_back(text_.size());
  }

  bool full() const { return ends_.size() >= kBatchKeys || text_.size() >= kBatchBytes; }

  void flush(const Loader::KeysHandler& on_keys) {
    keys_.clear();
    std::size_t start = 0;
    for (const std::size_t end : ends_) {
      keys_.emplace_back(text_.data() + start, end - start);
      start = end;
    }
    if (!keys_.empty()) on_keys(keys_);
    text_.clear();
    ends_.clear();
  }

 private:
  std::string text_;
  std::vector<std::size_t> ends_;
  std::vector<std::string_view> keys_;
};

// One load, with its connections.
class Load {
 public:
  Load(const std::string& connection_string, const LoadRequest& request)
      : request_(request), connection_(connection_string), watcher_(connection_string) {}

  Census run(const Loader::CensusHandler& on_census, const Loader::KeysHandler& on_keys) {
    note_progress();
    if (request_.has_feed) require_feed(connection_);
    tables_ = find_readable_tables(connection_, request_.sources);

    await_tables();
    Transaction transaction(connection_, Transaction::kSnapshot);
    lock_tables();
    LoadGuard guard(connection_, watcher_, request_.silence_timeout);
    try {
      Census census = take_census();
      if (on_census) on_census(census);
      if (on_keys) stream_keys(on_keys);
      return census;
    } catch (const Outage&) {
      guard.throw_if_ended();
      throw;
    }
  }

  void interrupt() {
    connection_.interrupt();
    watcher_.interrupt();
  }

 private:
  void note_progress() { connection_.set_timeout_for_each_call(request_.silence_timeout); }

  Result query(const std::string& sql) {
    note_progress();
    return connection_.run(sql);
  }

  std::int64_t silence_ms() const {
    return std::chrono::duration_cast<std::chrono::milliseconds>(request_.silence_timeout).count();
  }

  // One at a time. To wait for one table while holding another could make a migration die of deadlock.
  void await_tables() {
    for (const Table& table : tables_) {
      if (!table.can_have_feed()) continue;
      query(
          fmt::format("SET LOCAL lock_timeout = {}; LOCK ONLY {} IN ACCESS SHARE MODE", silence_ms() / 2, table.name));
    }
  }

  // Before the snapshot: a table that is rewritten after it would read as empty.
  void lock_tables() {
    std::string sql = fmt::format(
        "SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = {}; "
        "SET LOCAL idle_in_transaction_session_timeout = {}; SET LOCAL jit = off;",
        silence_ms() / 2, silence_ms());
    for (const Table& table : tables_) {
      // LOCK refuses materialized views and foreign tables.
      if (!table.can_have_feed() && table.kind != 'v') continue;
      sql += fmt::format("LOCK {} IN ACCESS SHARE MODE NOWAIT;", table.name);
    }
    query(sql.append(kStopWhenWeHangUp));

    auto locked = find_readable_tables(connection_, request_.sources);
    if (!std::ranges::equal(locked, tables_, {}, &Table::name, &Table::name)) {
      throw Outage("a table was replaced as its load began");
    }
    tables_ = std::move(locked);
  }

  Census take_census() {
    Census census{.fingerprints = std::vector<std::uint64_t>(tables_.size()), .key_types = tables_.at(0).key_types};
    if (request_.has_feed) place_in_feed(census);

    std::vector<std::uint64_t> counts;
    counts.reserve(tables_.size());
    for (const Table& table : tables_) {
      counts.push_back(parse_number<std::uint64_t>(query("SELECT count(*) " + table.keyed_rows()).value()).value());
    }
    census.rows = std::reduce(counts.begin(), counts.end());
    for (std::size_t i = 0; i < tables_.size(); ++i) {
      if (counts[i] == 0) continue;
      const std::uint64_t share = (request_.sample_size * counts[i] + census.rows - 1) / census.rows;
      for (const Row& row : sample(tables_[i], counts[i], share).rows) {
        normalize_key(census.sample.emplace_back(key_of(row)), census.key_types);
      }
    }
    return census;
  }

  void place_in_feed(Census& census) {
    for (std::size_t i = 0; i < tables_.size(); ++i) {
      const SourceState state = bind_source(connection_, request_.sources[i]).state;
      if (!state.problem.empty()) throw SetupError(state.problem);
      census.fingerprints[i] = state.fingerprint;
    }
    const Poll position = current_position(connection_);
    if (position.cursor.epoch == 0) throw Outage("the change log has yet to start its new epoch");
    if (!position.problem.empty()) throw Outage(position.problem);
    census.cursor = position.cursor;
  }

  // Text is sent as the log's is, so that both agree on a key that UTF-8 cannot express.
  std::string key_columns(const Table& table) const {
    std::vector<std::string> columns = table.quoted_columns();
    for (std::size_t i = 0; i < columns.size(); ++i) {
      if (request_.has_feed && is_text(table.key_types[i])) columns[i] = "bloomgate.sendable(" + columns[i] + ")";
    }
    return join(columns, ", ");
  }

  // Picks from random pages if it can, and otherwise in one scan. Either way only the candidates are sorted.
  Result sample(const Table& table, std::uint64_t rows, std::uint64_t wanted) {
    const double share = static_cast<double>(wanted) / static_cast<double>(rows);
    const auto pick = [&](const std::string& candidates) {
      return query(fmt::format("SELECT {} {} ORDER BY random() LIMIT {}", key_columns(table), candidates, wanted));
    };
    if (table.can_have_feed()) {
      const double percent = std::min(100.0, 100 * 30 * share);
      Result picked = pick(table.keyed_rows(fmt::format("TABLESAMPLE SYSTEM ({})", percent)));
      if (picked.rows.size() >= std::min(wanted, rows)) return picked;
    }
    return pick(fmt::format("{} AND random() < {}", table.keyed_rows(), 2 * share + 20 / static_cast<double>(rows)));
  }

  void stream_keys(const Loader::KeysHandler& on_keys) {
    KeyBatch batch;
    for (const Table& table : tables_) {
      note_progress();
      connection_.copy(fmt::format("SELECT {} {}", key_columns(table), table.keyed_rows()), [&](std::string_view line) {
        batch.add(line, table.key_types);
        if (!batch.full()) return;
        batch.flush(on_keys);
        note_progress();
      });
    }
    batch.flush(on_keys);
  }

  const LoadRequest& request_;
  Connection connection_;
  Connection watcher_;
  std::vector<Table> tables_;
};

}  // namespace

struct Loader::Impl {
  std::string connection_string;
  std::mutex mutex;
  std::weak_ptr<Load> running;
  bool interrupted = false;
};

Loader::Loader(std::string connection_string) : impl_(std::make_unique<Impl>()) {
  impl_->connection_string = std::move(connection_string);
}

Loader::~Loader() = default;

Census Loader::load(const LoadRequest& request, const CensusHandler& on_census, const KeysHandler& on_keys) {
  const auto load = std::make_shared<Load>(impl_->connection_string, request);
  {
    const std::lock_guard lock(impl_->mutex);
    impl_->running = load;
    if (impl_->interrupted) load->interrupt();
  }
  return load->run(on_census, on_keys);
}

Census Loader::census(const LoadRequest& request) {
  return load(request, nullptr, nullptr);
}

void Loader::interrupt() {
  const std::lock_guard lock(impl_->mutex);
  impl_->interrupted = true;
  if (const auto load = impl_->running.lock()) load->interrupt();
}

}  // namespace bloomgate::postgres
