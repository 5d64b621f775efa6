#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <string>

#include "postgres/connection.hpp"
#include "postgres/report.hpp"

namespace bloomgate::postgres {

// The prepared statements that nearly every poll runs. They read the log and nothing else, but PostgreSQL plans them
// again when any watched table or trigger function is altered. sql/poll.sql has the rest.
//
// The whole statement always gives the snapshot. The brief one is a single index scan, which costs less than a lookup
// by primary key, and gives the snapshot only with a change.
class QuickPoll {
 public:
  struct Answer {
    Rows rows;  // of the log, from `first_row` on; some may have been given before
    int first_row = 0;
    std::string snapshot;       // empty: the log has nothing new
    bool needs_report = false;  // something may have been altered, or there are too many rows
    bool is_bulk = false;       // the second
  };

  explicit QuickPoll(Connection& connection) : connection_(connection) {}

  // The connection must be owed no answer.
  void watch(std::span<const Binding> bindings);
  void allow_brief(bool is_allowed) { is_brief_allowed_ = is_allowed; }

  // Sends it without waiting, even while earlier ones are unanswered. False if it would have to wait.
  bool send(const std::string& since);
  // The oldest unanswered one, or else a new one.
  Answer take(const std::string& since);

  // A report from this server has just found the bindings unchanged, which vouches for the plan of the last answer.
  void note_report(const std::string& server);
  void forget_reports();

 private:
  enum class Route {
    direct,        // the backend is ours for the whole session
    pooled,        // each transaction may reach another backend
    serializable,  // likewise, and each must first be made READ COMMITTED, or it could make a writer fail
  };

  bool is_prepared() const { return session_ != 0 && session_ == connection_.session(); }
  void prepare();
  bool suits_brief(const std::string& since) const;
  void start(const std::string& since);
  Rows receive(const std::string& since);
  Rows run_pooled(const std::string& since, bool with_statement);
  void note_snapshot(const std::string& snapshot, int rows);

  Connection& connection_;
  std::string whole_;
  std::string brief_;  // empty if names must be looked up for each poll
  std::string id_;
  std::uint64_t session_ = 0;  // in which they are prepared
  Route route_ = Route::direct;
  bool may_be_direct_ = true;

  std::string last_plan_;
  std::set<std::string, std::less<>> checked_plans_;  // of the whole statement: one for each backend
  std::string checked_news_;                          // as Connection::news() at the last report

  bool is_brief_allowed_ = false;
  Instant brief_until_;
  std::uint64_t xmin_ = 0;
  Instant xmin_since_;
};

}  // namespace bloomgate::postgres
