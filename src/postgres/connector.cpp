#include "postgres/connector.hpp"

#include <algorithm>
#include <array>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "base/text.hpp"
#include "postgres/connection_string.hpp"
#include "postgres/error.hpp"

namespace bloomgate::postgres {
namespace {

constexpr int kOldestServer = 130000;  // the first with xid8

// For each host. A login over TLS takes seven round trips, so after an attempt that ran out of time the next gets more.
constexpr std::chrono::seconds kConnectTimeout = 3s;
constexpr std::chrono::seconds kLongConnectTimeout = 10s;

Handle open(const std::string& connection_string, std::chrono::seconds timeout) {
  const std::string seconds = std::to_string(timeout.count());
  // What precedes dbname is a default, and what follows it overrides the user's string.
  const std::array<const char*, 6> keywords{"connect_timeout", "fallback_application_name", "keepalives_idle",
                                            "dbname",          "client_encoding",           nullptr};
  const std::array<const char*, 6> values{seconds.c_str(),           "bloomgate", "30",
                                          connection_string.c_str(), "UTF8",      nullptr};
  return Handle(PQconnectdbParams(keywords.data(), values.data(), 1));
}

// libpq gives no SQLSTATE for a failed login.
bool is_refused_login(PGconn* handle, std::string_view message) {
  constexpr std::array<std::string_view, 5> kSigns{"authentication failed", "does not exist", "pg_hba.conf",
                                                   "permission denied for database", "not permitted to log in"};
  return PQconnectionNeedsPassword(handle) != 0 ||
         std::ranges::any_of(kSigns, [&](auto sign) { return message.find(sign) != std::string_view::npos; });
}

Handle checked(Handle handle) {
  if (PQstatus(handle.get()) != CONNECTION_OK) {
    const std::string reason = one_line(PQerrorMessage(handle.get()));
    if (is_refused_login(handle.get(), reason)) {
      throw SetupError("PostgreSQL refused the login: " + reason +
                       ". Correct \"postgres\", or give the password in PGPASSWORD or ~/.pgpass");
    }
    throw Outage("cannot connect to PostgreSQL: " + reason);
  }
  if (PQserverVersion(handle.get()) < kOldestServer) throw SetupError("bloomgate needs PostgreSQL 13 or later");
  return handle;
}

}  // namespace

struct Connector::Shared {
  std::string connection_string;
  std::mutex mutex;
  std::condition_variable changed;
  bool connecting = false;
  bool interrupted = false;
  bool was_slow = false;
  Handle result;
};

Connector::Connector(std::string connection_string) : shared_(std::make_shared<Shared>()) {
  shared_->connection_string = std::move(connection_string);
}

Handle Connector::connect(Instant deadline) {
  validate_connection_string(shared_->connection_string);
  std::unique_lock lock(shared_->mutex);
  // A failure that nobody waited for is old news.
  if (PQstatus(shared_->result.get()) == CONNECTION_OK) return checked(std::move(shared_->result));
  if (!shared_->connecting) {
    std::thread([shared = shared_, timeout = shared_->was_slow ? kLongConnectTimeout : kConnectTimeout] {
      const Instant began = steady_now();
      Handle handle = open(shared->connection_string, timeout);
      const std::lock_guard done(shared->mutex);
      // libpq counts in whole seconds, so it may give up one early.
      shared->was_slow = steady_now() - began >= kConnectTimeout - 1s;
      shared->result = std::move(handle);
      shared->connecting = false;
      shared->changed.notify_all();
    }).detach();
    shared_->connecting = true;
  }
  shared_->changed.wait_until(lock, deadline, [&] { return !shared_->connecting || shared_->interrupted; });
  if (shared_->interrupted) throw Outage("the call to PostgreSQL was interrupted");
  if (shared_->connecting) throw Outage("cannot connect to PostgreSQL: no answer in time");
  return checked(std::move(shared_->result));
}

void Connector::interrupt() {
  const std::lock_guard lock(shared_->mutex);
  shared_->interrupted = true;
  shared_->changed.notify_all();
}

std::string one_line(std::string_view message) {
  if (message.starts_with("ERROR:")) take_until(message, ':');
  // A position in our SQL would mislead someone who looks at their own.
  message = message.substr(0, message.rfind(" at character "));
  std::string line;
  while (!message.empty()) line.append(line.empty() ? "" : " ").append(trim(take_until(message, '\n')));
  return line;
}

}  // namespace bloomgate::postgres
