#include "postgres/connection.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <optional>
#include <pqxx/pqxx>
#include <utility>

#include "postgres/connector.hpp"
#include "postgres/watchdog.hpp"

namespace bloomgate::postgres {
namespace {

// libpqxx takes over a connection that libpq opened. COPY and deadlines need the handle, which it would hide.
#if PQXX_VERSION_MAJOR >= 7
class Client {
 public:
  explicit Client(Handle handle) : connection_(pqxx::connection::seize_raw_connection(handle.release())) {}
  pqxx::connection& get() { return connection_; }

 private:
  pqxx::connection connection_;
};
#else
// It gives its handle out once, so libpqxx 6 cannot reconnect unasked.
class LendOnce : public pqxx::connectionpolicy {
 public:
  explicit LendOnce(Handle owned) : connectionpolicy(""), owned_(std::move(owned)) {}
  handle do_startconnect(handle current) override { return std::exchange(lent_, true) ? current : owned_.get(); }
  handle do_disconnect(handle) noexcept override { return nullptr; }

 private:
  Handle owned_;
  bool lent_ = false;
};

class Client : private LendOnce, private pqxx::connection_base {
 public:
  explicit Client(Handle owned) : LendOnce(std::move(owned)), connection_base(static_cast<LendOnce&>(*this)) { init(); }
  ~Client() override { close(); }
  pqxx::connection_base& get() { return *this; }
};
#endif

class Session {
 public:
  explicit Session(Handle owned) : handle(owned.get()), client(std::move(owned)) {
    if (socket = fcntl(PQsocket(handle), F_DUPFD_CLOEXEC, 0); socket < 0) throw Outage("out of file descriptors");
    PQsetErrorVerbosity(handle, PQERRORS_TERSE);
    PQsetNoticeProcessor(
        handle, [](void*, const char*) {}, nullptr);
  }
  ~Session() { close(socket); }

  PGconn* handle;
  Client client;
  int socket = -1;  // our own copy: libpq closes its one on failure, and the number may then be another's
  std::optional<bool> serializable;
};

[[noreturn]] void throw_server_error(const std::string& message, const std::string& sqlstate) {
  // Unsupported; several rows; bad data; a write when read-only; dependent objects; no schema; syntax, names and
  // privileges; RAISE.
  constexpr std::array<std::string_view, 8> kLasting{"0A", "21", "22", "25006", "2B", "3F", "42", "P0"};
  if (std::ranges::any_of(kLasting, [&](auto prefix) { return sqlstate.starts_with(prefix); })) {
    throw Refusal(message, sqlstate);
  }
  throw Setback("PostgreSQL: " + message, sqlstate);
}

Result execute(Session& session, const std::string& sql) {
  pqxx::nontransaction statements(session.client.get());
  const pqxx::result answer = statements.exec(sql);
  Result result;
  const auto columns = answer.columns();
  for (pqxx::row::size_type i = 0; i < columns; ++i) result.types.push_back(answer.column_type(i));
  result.rows.reserve(answer.size());
  for (const auto& fields : answer) {
    Row& row = result.rows.emplace_back();
    row.reserve(columns);
    for (const auto& field : fields) row.emplace_back(field.c_str(), field.size());
  }
  return result;
}

void expect_status(PGconn* handle, PGresult* raw_result, ExecStatusType expected) {
  const std::unique_ptr<PGresult, decltype(&PQclear)> result(raw_result, PQclear);
  if (PQresultStatus(raw_result) == expected) return;
  const char* sqlstate = PQresultErrorField(raw_result, PG_DIAG_SQLSTATE);
  throw_server_error(one_line(PQerrorMessage(handle)), sqlstate != nullptr ? sqlstate : "");
}

void stream_copy(PGconn* handle, const std::string& query, const std::function<void(std::string_view)>& on_line) {
  expect_status(handle, PQexec(handle, ("COPY (" + query + ") TO STDOUT").c_str()), PGRES_COPY_OUT);
  char* line = nullptr;
  for (int size = 0; (size = PQgetCopyData(handle, &line, 0)) > 0;) {
    const std::unique_ptr<char, decltype(&PQfreemem)> owner(line, PQfreemem);
    on_line(std::string_view(line, static_cast<std::size_t>(size) - 1));
  }
  // Only this tells a whole stream from one that was cut off.
  expect_status(handle, PQgetResult(handle), PGRES_COMMAND_OK);
  while (PGresult* rest = PQgetResult(handle)) PQclear(rest);
}

struct ConnectionLost : Outage {
  using Outage::Outage;
};

}  // namespace

struct Connection::Impl {
  Connector connector;
  Alarm alarm;
  std::unique_ptr<Session> session;
  std::atomic<Instant> deadline;
  std::atomic<bool> interrupted = false;

  explicit Impl(std::string connection_string) : connector(std::move(connection_string)) {}

  void throw_if_over() const {
    if (interrupted) throw Outage("the call to PostgreSQL was interrupted");
    if (steady_now() >= deadline.load()) throw Outage("PostgreSQL did not answer in time");
  }

  void open() {
    throw_if_over();
    if (session) return;
    try {
      session = std::make_unique<Session>(connector.connect(deadline));
    } catch (const pqxx::failure& error) {
      throw Outage("cannot connect to PostgreSQL: " + one_line(error.what()));
    }
    // Such a database holds any bytes, and one that is not UTF-8 must not fail a whole poll.
    const char* encoding = PQparameterStatus(session->handle, "server_encoding");
    if (encoding != nullptr && std::string_view(encoding) == "SQL_ASCII") {
      guarded([&] { PQsetClientEncoding(session->handle, "SQL_ASCII"); });
    }
  }

  // Runs `call` under the deadline, and turns its failures into ours.
  template <class Call>
  void guarded(Call call) {
    alarm.arm(session->socket, deadline);
    if (interrupted) alarm.move_to(steady_now());
    try {
      call();
    } catch (...) {
      fail();
    }
    if (alarm.disarm()) {
      session.reset();
      throw_late();
    }
  }

  [[noreturn]] void throw_late() const {
    throw_if_over();
    throw Outage("PostgreSQL did not answer in time");
  }

  // While an exception is being handled.
  [[noreturn]] void fail() {
    const bool late = alarm.disarm();
    const bool lost = PQstatus(session->handle) != CONNECTION_OK;
    const std::string reason = one_line(PQerrorMessage(session->handle));
    if (late || PQtransactionStatus(session->handle) != PQTRANS_IDLE) session.reset();
    if (late) throw_late();
    if (lost) throw ConnectionLost("lost the connection to PostgreSQL: " + reason);
    try {
      throw;
    } catch (const pqxx::insufficient_privilege&) {
      throw_server_error(reason, "42501");  // libpqxx 6 leaves the SQLSTATE out
    } catch (const pqxx::sql_error& error) {
      throw_server_error(reason, error.sqlstate());
    } catch (const pqxx::failure& error) {
      session.reset();
      throw Outage("PostgreSQL: " + one_line(error.what()));
    }
  }

  Result run(const std::string& sql) {
    open();
    Result result;
    guarded([&] { result = execute(*session, sql); });
    return result;
  }
};

Connection::Connection(std::string connection_string) : impl_(std::make_unique<Impl>(std::move(connection_string))) {}

Connection::~Connection() = default;

void Connection::set_deadline(Instant deadline) {
  impl_->deadline = deadline;
  impl_->alarm.move_to(deadline);
  if (impl_->interrupted) impl_->alarm.move_to(steady_now());
}

void Connection::interrupt() {
  impl_->interrupted = true;
  impl_->connector.interrupt();
  impl_->alarm.move_to(steady_now());
}

Result Connection::run(const std::string& sql) {
  const bool was_idle = impl_->session && PQtransactionStatus(impl_->session->handle) == PQTRANS_IDLE;
  try {
    return impl_->run(sql);
  } catch (const ConnectionLost&) {
    if (!was_idle) throw;
  }
  return impl_->run(sql);
}

void Connection::copy(const std::string& query, const std::function<void(std::string_view)>& on_line) {
  impl_->open();
  impl_->guarded([&] { stream_copy(impl_->session->handle, query, on_line); });
}

Result Connection::run_limited(const std::string& sql) {
  return run("SET TRANSACTION ISOLATION LEVEL READ COMMITTED;" + server_timeout() + sql);
}

std::string Connection::server_timeout() const {
  const auto left = std::chrono::duration_cast<std::chrono::milliseconds>(impl_->deadline.load() - steady_now());
  const auto allowed = std::clamp<std::chrono::milliseconds>(left - std::min(left / 5, 500ms), 1ms, 24h);
  return fmt::format("SET LOCAL statement_timeout = {};", allowed.count());
}

bool Connection::defaults_to_serializable() {
  if (!impl_->session || !impl_->session->serializable) {
    const bool serializable = run("SHOW default_transaction_isolation").value() == "serializable";
    impl_->session->serializable = serializable;
  }
  return *impl_->session->serializable;
}

bool Connection::in_transaction() const {
  return impl_->session && PQtransactionStatus(impl_->session->handle) == PQTRANS_INTRANS;
}

void Connection::abandon() {
  impl_->session.reset();
}

Transaction::Transaction(Connection& connection, std::string_view mode) : connection_(connection) {
  connection.run(fmt::format("BEGIN {}; {}", mode, connection.server_timeout()));
}

Transaction::~Transaction() {
  if (open_) connection_.abandon();
}

void Transaction::commit() {
  connection_.run("COMMIT");
  open_ = false;
}

}  // namespace bloomgate::postgres
