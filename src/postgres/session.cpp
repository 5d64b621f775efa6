#include "postgres/session.hpp"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <pqxx/pqxx>
#include <utility>

namespace bloomgate::postgres {
namespace {

[[noreturn]] void throw_server_error(const std::string& message, const std::string& sqlstate) {
  // Unsupported; several rows; bad data; a write when read-only; no such statement; dependent objects; no schema;
  // syntax, names and privileges; RAISE.
  constexpr std::array<std::string_view, 9> kLasting{"0A", "21", "22", "25006", "26", "2B", "3F", "42", "P0"};
  if (std::ranges::any_of(kLasting, [&](auto prefix) { return sqlstate.starts_with(prefix); })) {
    throw Refusal(message, sqlstate);
  }
  throw Setback("PostgreSQL: " + message, sqlstate);
}

#if PQXX_VERSION_MAJOR < 7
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
#endif

}  // namespace

// libpqxx takes over a connection that libpq opened. COPY, pipelines and deadlines need the handle, which it hides.
#if PQXX_VERSION_MAJOR >= 7
class Session::Client {
 public:
  explicit Client(Handle handle) : connection_(pqxx::connection::seize_raw_connection(handle.release())) {}
  pqxx::connection& get() { return connection_; }

 private:
  pqxx::connection connection_;
};
#else
class Session::Client : private LendOnce, private pqxx::connection_base {
 public:
  explicit Client(Handle owned) : LendOnce(std::move(owned)), connection_base(static_cast<LendOnce&>(*this)) { init(); }
  ~Client() override { close(); }
  pqxx::connection_base& get() { return *this; }
};
#endif

Rows::Rows(pg_result* result) : result_(result, PQclear) {}

int Rows::size() const {
  return PQntuples(result_.get());
}

int Rows::columns() const {
  return PQnfields(result_.get());
}

std::string_view Rows::at(int row, int column) const {
  return {PQgetvalue(result_.get(), row, column), static_cast<std::size_t>(PQgetlength(result_.get(), row, column))};
}

Session::Session(Handle handle) : handle_(handle.get()) {
  try {
    client_ = std::make_unique<Client>(std::move(handle));
  } catch (const pqxx::failure& error) {
    throw Outage("cannot connect to PostgreSQL: " + one_line(error.what()));
  }
  if (socket_ = fcntl(PQsocket(handle_), F_DUPFD_CLOEXEC, 0); socket_ < 0) throw Outage("out of file descriptors");
  PQsetErrorVerbosity(handle_, PQERRORS_TERSE);
  PQsetNoticeProcessor(
      handle_, [](void* count, const char*) { ++*static_cast<std::uint64_t*>(count); }, &notices_);
}

Session::~Session() {
  close(socket_);
}

Result Session::execute(const std::string& sql) {
  try {
    pqxx::nontransaction statements(client_->get());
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
  } catch (const pqxx::insufficient_privilege&) {
    throw_server_error(one_line(PQerrorMessage(handle_)), "42501");  // libpqxx 6 leaves the SQLSTATE out
  } catch (const pqxx::sql_error& error) {
    throw_server_error(one_line(PQerrorMessage(handle_)), error.sqlstate());
  } catch (const pqxx::failure& error) {
    throw ConnectionLost("PostgreSQL: " + one_line(error.what()));
  }
}

Rows Session::checked(PGresult* result, ExecStatusType expected) const {
  Rows rows(result);
  if (PQresultStatus(result) == expected) return rows;
  // In a pipeline, the server's last words arrive before libpq has seen the connection close.
  const char* severity = PQresultErrorField(result, PG_DIAG_SEVERITY_NONLOCALIZED);
  if (severity == nullptr || std::string_view(severity) != "ERROR") throw ConnectionLost(PQerrorMessage(handle_));
  const char* sqlstate = PQresultErrorField(result, PG_DIAG_SQLSTATE);
  throw_server_error(one_line(PQerrorMessage(handle_)), sqlstate != nullptr ? sqlstate : "");
}

Rows Session::query(const std::string& sql) {
  return checked(PQexec(handle_, sql.c_str()), PGRES_TUPLES_OK);
}

void Session::copy(const std::string& query, const std::function<void(std::string_view)>& on_line) {
  checked(PQexec(handle_, ("COPY (" + query + ") TO STDOUT").c_str()), PGRES_COPY_OUT);
  char* line = nullptr;
  for (int size = 0; (size = PQgetCopyData(handle_, &line, 0)) > 0;) {
    const std::unique_ptr<char, decltype(&PQfreemem)> owner(line, PQfreemem);
    on_line(std::string_view(line, static_cast<std::size_t>(size) - 1));
  }
  // Only this tells a whole stream from one that was cut off.
  checked(PQgetResult(handle_), PGRES_COMMAND_OK);
  while (PGresult* rest = PQgetResult(handle_)) PQclear(rest);
}

void Session::send(const Request& request) {
  ++unanswered_;
  const char* value = request.parameter.empty() ? nullptr : request.parameter.c_str();
  const char* text = request.statement.c_str();
  const bool is_sent =
      PQenterPipelineMode(handle_) == 1 &&
      (request.is_prepared ? PQsendQueryPrepared(handle_, text, 1, &value, nullptr, nullptr, 0)
                           : PQsendQueryParams(handle_, text, 1, nullptr, &value, nullptr, nullptr, 0)) == 1 &&
      PQpipelineSync(handle_) == 1;
  if (!is_sent) throw ConnectionLost("lost the connection to PostgreSQL: " + one_line(PQerrorMessage(handle_)));
}

// An answer is a result, a null pointer, and the end of its transaction.
Rows Session::receive() {
  Rows rows = checked(PQgetResult(handle_), PGRES_TUPLES_OK);
  PQclear(PQgetResult(handle_));
  checked(PQgetResult(handle_), PGRES_PIPELINE_SYNC);
  if (--unanswered_ == 0) PQexitPipelineMode(handle_);
  return rows;
}

bool Session::await_answer(Duration timeout) {
  if (PQisBusy(handle_) == 0) return true;
  pollfd readable{.fd = socket_, .events = POLLIN};
  const timespec span{.tv_sec = timeout / 1s, .tv_nsec = (timeout % 1s) / 1ns};
  return ppoll(&readable, 1, &span, nullptr) > 0;
}

bool Session::is_idle() const {
  return unanswered_ == 0 && PQtransactionStatus(handle_) == PQTRANS_IDLE;
}

}  // namespace bloomgate::postgres
