#include "support/postgres_server.hpp"

#include <fmt/core.h>
#include <libpq-fe.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <memory>
#include <sstream>
#include <stdexcept>
#include <thread>

#include "base/clock.hpp"

namespace bloomgate::test {
namespace {

std::string shell_quoted(const std::string& text) {
  std::string quoted = "'";
  for (const char c : text) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return quoted + "'";
}

std::string make_directory() {
  std::string path = "/tmp/bloomgate-postgres-XXXXXX";
  if (mkdtemp(path.data()) == nullptr) throw std::runtime_error("cannot make " + path);
  if (geteuid() == 0 && std::system(("chown postgres " + path).c_str()) != 0) {
    throw std::runtime_error("there is no user postgres to run the server as");
  }
  return path;
}

}  // namespace

int free_postgres_port() {
  const int fd = socket(AF_INET, SOCK_STREAM, 0);
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  const bool bound = bind(fd, generic, size) == 0 && getsockname(fd, generic, &size) == 0;
  close(fd);
  if (!bound) throw std::runtime_error("no free port");
  return ntohs(address.sin_port);
}

PostgresServer::PostgresServer(const std::vector<std::string>& settings)
    : directory_(make_directory()), port_(free_postgres_port()) {
  run("initdb -D data -U postgres -E UTF8 --locale=C --auth=trust --no-sync");
  std::ofstream(directory_ + "/data/pg_hba.conf") << "host all guarded 127.0.0.1/32 scram-sha-256\n"
                                                     "host all all 127.0.0.1/32 trust\n";
  std::ofstream config(directory_ + "/data/postgresql.conf", std::ios::app);
  config << "port = " << port_ << "\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''\n"
         << "fsync = off\nshared_buffers = 32MB\nmax_prepared_transactions = 4\nwal_level = logical\n";
  for (const auto& setting : settings) config << setting << '\n';
  config.close();
  start();
}

PostgresServer::~PostgresServer() {
  try {
    if (running_) crash();
    std::filesystem::remove_all(directory_);
  } catch (const std::exception& error) {
    std::fputs(error.what(), stderr);
  }
}

PostgresServer& PostgresServer::shared() {
  static PostgresServer server;
  return server;
}

std::string PostgresServer::url(const std::string& database, const std::string& role) const {
  return fmt::format("postgresql://{}@127.0.0.1:{}/{}", role, port_, database);
}

std::string PostgresServer::create_database(const std::string& options) {
  std::string name = fmt::format("test{}", ++databases_);
  SqlSession(url()).run(fmt::format("CREATE DATABASE {} TEMPLATE template0 {}", name, options));
  return name;
}

void PostgresServer::start() {
  run("pg_ctl -D data -l server.log -w start");
  running_ = true;
}

void PostgresServer::stop() {
  run("pg_ctl -D data -m fast -w stop");
  running_ = false;
}

void PostgresServer::crash() {
  run("pg_ctl -D data -m immediate -w stop");
  running_ = false;
}

void PostgresServer::restart() {
  stop();
  start();
}

void PostgresServer::demote() {
  stop();
  run("touch data/standby.signal");
  start();
}

void PostgresServer::promote() {
  run("pg_ctl -D data -w promote");
}

void PostgresServer::run(const std::string& command) const {
  // PostgreSQL refuses to run as root.
  const char* as_user = geteuid() == 0 ? "setpriv --reuid=postgres --regid=postgres --clear-groups " : "";
  const std::string script = "PATH=${BLOOMGATE_POSTGRES_BIN:-$(pg_config --bindir)}:$PATH:/usr/sbin; " + command;
  const std::string line =
      fmt::format("cd {} && {}sh -c {} >command.log 2>&1", directory_, as_user, shell_quoted(script));
  if (std::system(line.c_str()) == 0) return;
  std::ostringstream output;
  output << std::ifstream(directory_ + "/command.log").rdbuf();
  throw std::runtime_error(command + " failed: " + output.str());
}

SqlSession::SqlSession(const std::string& url) : connection_(PQconnectdb(url.c_str())) {
  auto* connection = static_cast<PGconn*>(connection_);
  if (PQstatus(connection) != CONNECTION_OK) {
    const std::string reason = PQerrorMessage(connection);
    PQfinish(connection);
    throw std::runtime_error(reason);
  }
  PQsetClientEncoding(connection, "UTF8");
  PQsetNoticeProcessor(
      connection, [](void*, const char*) {}, nullptr);
}

SqlSession::~SqlSession() {
  PQfinish(static_cast<PGconn*>(connection_));
}

std::string SqlSession::run(const std::string& sql) {
  auto* connection = static_cast<PGconn*>(connection_);
  const std::unique_ptr<PGresult, decltype(&PQclear)> result(PQexec(connection, sql.c_str()), PQclear);
  const ExecStatusType status = PQresultStatus(result.get());
  if (status != PGRES_COMMAND_OK && status != PGRES_TUPLES_OK) {
    throw std::runtime_error(sql + ": " + PQerrorMessage(connection));
  }
  return PQntuples(result.get()) > 0 ? PQgetvalue(result.get(), 0, 0) : "";
}

void SqlSession::wait_until(const std::string& query) {
  const Instant deadline = steady_now() + 20s;
  while (run(query) != "t") {
    if (steady_now() > deadline) throw std::runtime_error("never true: " + query);
    std::this_thread::sleep_for(5ms);
  }
}

}  // namespace bloomgate::test
