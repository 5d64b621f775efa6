#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "postgres/connection.hpp"
#include "postgres/report.hpp"

namespace bloomgate::postgres {

// The prepared statement that nearly every poll runs. It reads the log and nothing else, but PostgreSQL plans it
// again when any watched table or trigger function is altered. sql/poll.sql has the rest.
//
// It gives the rows of bloomgate.changes(), up to kMaxRows, after one whose key is the snapshot, a tab, and a *plan*:
// text that starts with bloomgate.server() and a space, and stays the same only while nothing was altered.
class QuickPoll {
 public:
  static constexpr int kMaxRows = 4096;

  explicit QuickPoll(Connection& connection) : connection_(connection) {}

  // The connection must be owed no answer.
  void watch(std::span<const Binding> bindings);

  // Sends it without waiting, even while earlier ones are unanswered. False if it would have to wait.
  bool send(const std::string& since);
  // The oldest unanswered one, or else a new one.
  Rows take(const std::string& since);

 private:
  enum class Route {
    direct,        // the backend is ours for the whole session
    pooled,        // each transaction may reach another backend
    serializable,  // likewise, and each must first be made READ COMMITTED, or it could make a writer fail
  };

  bool is_prepared() const { return session_ != 0 && session_ == connection_.session(); }
  void prepare();
  void start(const std::string& since);
  Rows run_pooled(const std::string& since, bool with_statement);

  Connection& connection_;
  std::string statement_;
  std::string id_;
  std::uint64_t session_ = 0;  // in which it is prepared
  Route route_ = Route::direct;
  bool may_be_direct_ = true;
  Request request_;
};

}  // namespace bloomgate::postgres
