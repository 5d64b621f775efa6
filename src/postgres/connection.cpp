#include "postgres/connection.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include "postgres/session.hpp"
#include "postgres/watchdog.hpp"

namespace bloomgate::postgres {
namespace {

// A name can come to mean another server while the old one stays up. So a session is replaced at this age, unless
// a younger one has found the same server.
constexpr Duration kLongestSession = 5min;
constexpr Duration kShortestSession = 1s;  // on a server that is not the primary

// A role or a client may ask for read-only transactions. A whole server or database that does has been retired.
constexpr std::string_view kWhereAmI = R"(
  SELECT pg_is_in_recovery(),
         CASE WHEN current_setting('default_transaction_read_only')::boolean THEN
           (SELECT source NOT IN ('user', 'database user', 'client', 'session') FROM pg_settings
            WHERE name = 'default_transaction_read_only') END,
         concat(date_part('epoch', pg_postmaster_start_time()), '/', oid), quote_ident(current_user)
  FROM pg_database WHERE datname = current_database())";

// Where one connection string was last seen to lead. When that changes, every session that it opened is outdated.
class Destination {
 public:
  static Destination& of(const std::string& connection_string) {
    static std::mutex mutex;
    static std::map<std::string, Destination> all;
    const std::lock_guard lock(mutex);
    return all[connection_string];
  }

  std::uint64_t moves() const { return moves_; }

  // When the youngest session was opened that has said where it leads.
  Instant confirmed() const { return confirmed_; }

  std::uint64_t note(const std::string& server, Instant opened) {
    const std::lock_guard lock(mutex_);
    confirmed_ = std::max(confirmed_.load(), opened);
    const auto before = std::exchange(server_, server);
    return before && *before != server ? ++moves_ : moves_.load();
  }

 private:
  std::mutex mutex_;
  std::optional<std::string> server_;
  std::atomic<std::uint64_t> moves_{0};
  std::atomic<Instant> confirmed_;
};

}  // namespace

struct Connection::Impl {
  Destination& destination;
  Connector connector;
  Alarm alarm;
  std::atomic<Instant> deadline;
  std::atomic<bool> interrupted = false;
  Duration renewal = 0s;
  std::optional<std::chrono::milliseconds> lock_timeout;

  std::unique_ptr<Session> session;  // the rest is about this
  std::uint64_t number = 0;
  std::uint64_t moves = 0;
  Instant opened;
  bool was_primary = false;

  explicit Impl(std::string connection_string)
      : destination(Destination::of(connection_string)), connector(std::move(connection_string)) {}

  void throw_if_over() const {
    if (interrupted) throw Outage("the call to PostgreSQL was interrupted");
    if (steady_now() >= deadline.load()) throw Outage("PostgreSQL did not answer in time");
  }

  bool is_outdated() const {
    return moves != destination.moves() || steady_now() - std::max(opened, destination.confirmed()) > kLongestSession;
  }

  void open() {
    throw_if_over();
    if (session && session->is_idle() && is_outdated()) session.reset();
    if (session) return;
    moves = destination.moves();
    session = std::make_unique<Session>(connector.connect(deadline));
    ++number;
    opened = steady_now();
    was_primary = false;
    note_progress();
    // Such a database holds any bytes, and one that is not UTF-8 must not fail a whole poll.
    const char* encoding = PQparameterStatus(session->handle(), "server_encoding");
    if (encoding != nullptr && std::string_view(encoding) == "SQL_ASCII") {
      guarded([&] { PQsetClientEncoding(session->handle(), "SQL_ASCII"); });
    }
  }

  // Runs `call` under the deadline, and drops a session that its failure has left unfit.
  template <class Call>
  void guarded(Call call) {
    alarm.arm(session->socket(), deadline);
    if (interrupted) alarm.move_to(steady_now());
    try {
      call();
    } catch (const ConnectionLost&) {
      fail(true);
    } catch (...) {
      fail(PQstatus(session->handle()) != CONNECTION_OK);
    }
    if (alarm.disarm()) {
      session.reset();
      throw_late();
    }
    note_progress();
  }

  void note_progress() {
    if (renewal != 0s) deadline = steady_now() + renewal;
  }

  [[noreturn]] void throw_late() const {
    throw_if_over();
    throw Outage("PostgreSQL did not answer in time");
  }

  // While an exception is being handled.
  [[noreturn]] void fail(bool lost) {
    const bool late = alarm.disarm();
    const std::string reason = one_line(PQerrorMessage(session->handle()));
    if (late || lost || !session->is_idle()) session.reset();
    if (late) throw_late();
    if (lost) throw ConnectionLost("lost the connection to PostgreSQL: " + reason);
    throw;
  }

  void drop_answers() {
    while (session && session->unanswered() > 0) guarded([&] { session->receive(); });
  }

  template <class Answer>
  Answer run(Answer (Session::*call)(const std::string&), const std::string& sql) {
    drop_answers();
    for (bool may_repeat = session && session->is_idle();; may_repeat = false) {
      try {
        open();
        Answer answer;
        guarded([&] { answer = (*session.*call)(sql); });
        return answer;
      } catch (const ConnectionLost&) {
        if (!may_repeat) throw;
      }
    }
  }
};

Connection::Connection(std::string connection_string) : impl_(std::make_unique<Impl>(std::move(connection_string))) {}

Connection::~Connection() = default;

void Connection::set_deadline(Instant deadline) {
  impl_->deadline = deadline;
  impl_->alarm.move_to(deadline);
  if (impl_->interrupted) impl_->alarm.move_to(steady_now());
}

void Connection::renew_deadline_by(Duration timeout) {
  impl_->renewal = timeout;
}

void Connection::set_timeout_for_each_call(Duration timeout) {
  renew_deadline_by(timeout);
  set_deadline(steady_now() + timeout);
}

void Connection::set_lock_timeout(std::chrono::milliseconds timeout) {
  impl_->lock_timeout = timeout;
}

void Connection::interrupt() {
  impl_->interrupted = true;
  impl_->connector.interrupt();
  impl_->alarm.move_to(steady_now());
}

Result Connection::run(const std::string& sql) {
  return impl_->run(&Session::execute, sql);
}

Rows Connection::query(const std::string& sql) {
  return impl_->run(&Session::query, sql);
}

void Connection::copy(const std::string& query, const std::function<void(std::string_view)>& on_line) {
  impl_->open();
  impl_->guarded([&] { impl_->session->copy(query, on_line); });
}

Result Connection::run_limited(const std::string& sql) {
  return run(limits() + sql);
}

Result Connection::run_writing(const std::string& sql) {
  return run_limited("SET TRANSACTION READ WRITE;" + sql);
}

std::string Connection::limits() const {
  return "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;" + server_timeout();
}

std::string Connection::server_timeout() const {
  const auto left = std::chrono::duration_cast<std::chrono::milliseconds>(impl_->deadline.load() - steady_now());
  const auto allowed = std::clamp<std::chrono::milliseconds>(left - std::min(left / 5, 500ms), 1ms, 24h);
  std::string sql = fmt::format("SET LOCAL statement_timeout = {};", allowed.count());
  if (impl_->lock_timeout) sql += fmt::format("SET LOCAL lock_timeout = {};", impl_->lock_timeout->count());
  return sql;
}

void Connection::send(const Request& request) {
  if (!impl_->session) throw ConnectionLost("lost the connection to PostgreSQL");
  impl_->throw_if_over();
  impl_->guarded([&] { impl_->session->send(request); });
}

Rows Connection::receive() {
  Rows rows;
  impl_->guarded([&] { rows = impl_->session->receive(); });
  return rows;
}

std::size_t Connection::unanswered() const {
  return impl_->session ? impl_->session->unanswered() : 0;
}

void Connection::drop_answers() {
  impl_->drop_answers();
}

bool Connection::await_answer(Duration timeout) {
  return impl_->session->await_answer(timeout);
}

std::uint64_t Connection::session() const {
  return impl_->session && !impl_->is_outdated() ? impl_->number : 0;
}

ServerFacts Connection::server() {
  impl_->open();
  return {PQserverVersion(impl_->session->handle()), PQbackendPID(impl_->session->handle())};
}

std::string Connection::news() const {
  const Session* session = impl_->session.get();
  const char* read_only = session ? PQparameterStatus(session->handle(), "default_transaction_read_only") : nullptr;
  return read_only == nullptr ? "" : fmt::format("{} {} {}", impl_->number, session->notices(), read_only);
}

void Connection::require_primary() {
  const auto is_primary = [](const Row& row) { return row[0] != "t" && row[1] != "t"; };
  Row row = run(std::string(kWhereAmI)).rows.at(0);
  if (!is_primary(row) && (impl_->was_primary || steady_now() - impl_->opened > kShortestSession)) {
    abandon();  // a new session may find the primary, among several hosts or behind a name
    row = run(std::string(kWhereAmI)).rows.at(0);
  }
  impl_->was_primary = is_primary(row);
  impl_->moves = impl_->destination.note(impl_->was_primary ? row[2] : "", impl_->opened);
  if (row[0] == "t") {
    throw SetupError(
        "PostgreSQL is a standby, which has no change feed and may lag: connect to the primary, or set \"feed\": "
        "\"none\"");
  }
  if (row[1] == "t") {
    throw SetupError(fmt::format(
        "PostgreSQL is read-only by default, as a former primary is after a switchover: connect to the primary. If "
        "writes do come here, run ALTER ROLE {} SET default_transaction_read_only = off",
        row[3]));
  }
}

bool Connection::in_transaction() const {
  return impl_->session && PQtransactionStatus(impl_->session->handle()) == PQTRANS_INTRANS;
}

void Connection::abandon() {
  impl_->session.reset();
}

Transaction::Transaction(Connection& connection, std::string_view mode) : connection_(connection) {
  // From PostgreSQL 17 on, a role may limit whole transactions. Ours have deadlines of their own.
  const char* unlimited = connection.server().version >= 170000 ? "SET LOCAL transaction_timeout = 0;" : "";
  connection.run(
      fmt::format("BEGIN {}; SET LOCAL row_security = off; {}{}", mode, unlimited, connection.server_timeout()));
}

Transaction::~Transaction() {
  if (open_) connection_.abandon();
}

void Transaction::commit() {
  connection_.run("COMMIT");
  open_ = false;
}

}  // namespace bloomgate::postgres
