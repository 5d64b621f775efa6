#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.hpp"
#include "postgres/error.hpp"

struct pg_result;

namespace bloomgate::postgres {

// An error that the server reported.
template <class Kind>
struct ServerError : Kind {
  ServerError(const std::string& message, std::string code) : Kind(message), sqlstate(std::move(code)) {}
  std::string sqlstate;
};
using Refusal = ServerError<SetupError>;
using Setback = ServerError<Outage>;

struct ConnectionLost : Outage {
  using Outage::Outage;
};

using Row = std::vector<std::string>;  // NULL reads as empty

struct Result {
  std::vector<Row> rows;
  std::vector<unsigned> types;  // each column's OID

  std::string value() const { return rows.empty() ? std::string() : rows[0][0]; }
};

// A result that is read in place, for where there are many rows or many results.
class Rows {
 public:
  Rows() = default;
  explicit Rows(pg_result* result);

  int size() const;
  int columns() const;
  // NULL reads as empty.
  std::string_view at(int row, int column) const;

 private:
  std::shared_ptr<pg_result> result_;
};

// A statement with one parameter.
struct Request {
  std::string statement;  // SQL, or the name of a prepared statement
  bool is_prepared = false;
  std::string parameter;  // empty: NULL
};

struct ServerFacts {
  int version = 0;      // as 150004
  int backend_pid = 0;  // what the login was told, which a pooler makes up
};

// A connection that opens when needed, and whose calls all end by its deadline. It keeps nothing in the server's
// session, so a pooler may give each transaction to another backend. Between transactions, it replaces a session that
// is old or that leads to a former primary. For one thread, except where noted.
class Connection {
 public:
  explicit Connection(std::string connection_string);
  ~Connection();

  // From any thread. It also applies to a call in progress.
  void set_deadline(Instant deadline);
  // From now on each answer sets the next deadline, so that work of many round trips can reach a distant server.
  // Zero ends that.
  void renew_deadline_by(Duration timeout);
  // The same, starting with a whole `timeout`.
  void set_timeout_for_each_call(Duration timeout);
  // Becomes part of server_timeout().
  void set_lock_timeout(std::chrono::milliseconds timeout);
  // From any thread: the call in progress and all later ones throw Outage.
  void interrupt();

  // Statements sent together share a transaction, and the last one's result is returned.
  // If the connection turns out to have died while idle, they are sent once more.
  // Answers that send() is still owed are dropped.
  Result run(const std::string& sql);
  Rows query(const std::string& sql);

  // Streams a query's rows as lines of COPY's text format, without the newline.
  void copy(const std::string& query, const std::function<void(std::string_view line)>& on_line);

  // Like run(), after limits().
  Result run_limited(const std::string& sql);
  // The same, even for a role whose transactions are read-only by default.
  Result run_writing(const std::string& sql);

  // SQL for READ COMMITTED and server_timeout().
  std::string limits() const;
  // SQL for a timeout shortly before the deadline, so that the server stops working and the connection survives.
  std::string server_timeout() const;

  // Sends a request on the open session, as a transaction of its own, without waiting for this or earlier answers.
  void send(const Request& request);
  // The oldest answer that is owed. If it throws, the others are dropped.
  Rows receive();
  std::size_t unanswered() const;
  void drop_answers();
  // While one is owed: whether it began to arrive within `timeout`, or the connection failed.
  bool await_answer(Duration timeout);

  // Differs for each session. Zero if the next transaction will open a new one.
  std::uint64_t session() const;
  ServerFacts server();
  // Differs once the server has sent a notice, has been made read-only, or is reached by another session.
  // Empty before PostgreSQL 14, which does not announce the second.
  std::string news() const;

  // Throws SetupError on a standby, and on a server that has been made read-only. If the server differs from the one
  // that was last seen, all other connections with this connection string open new sessions.
  void require_primary();

  // False once the server has refused one of its statements.
  bool in_transaction() const;

  // Rolls back, by closing the connection.
  void abandon();

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

// Rolls back unless committed.
class Transaction {
 public:
  // One snapshot for all its statements.
  static constexpr std::string_view kSnapshot = "ISOLATION LEVEL REPEATABLE READ READ ONLY";

  Transaction(Connection& connection, std::string_view mode);
  ~Transaction();
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;

  void commit();

 private:
  Connection& connection_;
  bool open_ = true;
};

}  // namespace bloomgate::postgres
