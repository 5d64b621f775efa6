#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.hpp"
#include "postgres/error.hpp"

namespace bloomgate::postgres {

// An error that the server reported.
template <class Kind>
struct ServerError : Kind {
  ServerError(const std::string& message, std::string code) : Kind(message), sqlstate(std::move(code)) {}
  std::string sqlstate;
};
using Refusal = ServerError<SetupError>;
using Setback = ServerError<Outage>;

using Row = std::vector<std::string>;  // NULL reads as empty

struct Result {
  std::vector<Row> rows;
  std::vector<unsigned> types;  // each column's OID

  std::string value() const { return rows.empty() ? std::string() : rows[0][0]; }
};

// A connection that opens when needed, and whose calls all end by its deadline. It keeps nothing in the server's
// session, so a pooler may give each transaction to another backend. For one thread, except where noted.
class Connection {
 public:
  explicit Connection(std::string connection_string);
  ~Connection();

  // From any thread. It also applies to a call in progress.
  void set_deadline(Instant deadline);
  // From any thread: the call in progress and all later ones throw Outage.
  void interrupt();

  // Statements sent together share a transaction, and the last one's result is returned.
  // If the connection turns out to have died while idle, they are sent once more.
  Result run(const std::string& sql);

  // Streams a query's rows as lines of COPY's text format, without the newline.
  void copy(const std::string& query, const std::function<void(std::string_view line)>& on_line);

  // Like run(), in READ COMMITTED and with server_timeout().
  Result run_limited(const std::string& sql);

  // SQL for a timeout shortly before the deadline, so that the server stops working and the connection survives.
  std::string server_timeout() const;

  // Whether transactions default to SERIALIZABLE, where even a reader can make a writer fail.
  bool defaults_to_serializable();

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
