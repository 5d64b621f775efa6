#pragma once

#include <string>
#include <vector>

namespace bloomgate::test {

// A throwaway PostgreSQL on loopback, for root or any other user. Its superuser is "postgres", and every role but
// "guarded" logs in without a password. Failures throw std::runtime_error.
// $BLOOMGATE_POSTGRES_BIN may name the folder of another version's programs.
class PostgresServer {
 public:
  // Starts it. Settings are lines of postgresql.conf.
  explicit PostgresServer(const std::vector<std::string>& settings = {});
  ~PostgresServer();
  PostgresServer(const PostgresServer&) = delete;
  PostgresServer& operator=(const PostgresServer&) = delete;

  // One for all tests that do not stop it: each takes a database of its own.
  static PostgresServer& shared();

  int port() const { return port_; }
  // Removed with the server.
  const std::string& directory() const { return directory_; }
  std::string url(const std::string& database = "postgres", const std::string& role = "postgres") const;
  // Returns the name of a new, empty database.
  std::string create_database(const std::string& options = "");

  void start();
  void stop();
  // Stops it with no checkpoint, so that the next start recovers and empties unlogged tables.
  void crash();
  void restart();
  // Restarts it as a standby that has no primary; promote() undoes that.
  void demote();
  void promote();

  // Runs a shell command as the server's user, in its directory, with PostgreSQL's programs on the path.
  void run(const std::string& command) const;

 private:
  std::string directory_;
  int port_;
  int databases_ = 0;
  bool running_ = false;
};

// A connection for a test's own statements.
class SqlSession {
 public:
  explicit SqlSession(const std::string& url);
  ~SqlSession();
  SqlSession(const SqlSession&) = delete;
  SqlSession& operator=(const SqlSession&) = delete;

  // Returns the first field of the last statement's result, if any. Throws std::runtime_error.
  std::string run(const std::string& sql);
  // Runs a query until it gives true, and throws if that takes 20 seconds.
  void wait_until(const std::string& query);

 private:
  void* connection_;
};

// A loopback port that was free a moment ago.
int free_postgres_port();

}  // namespace bloomgate::test
