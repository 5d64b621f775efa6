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

struct Failure {
  std::string message;
  bool is_refused_login = false;
};

// The server's words may be in any language. libpq gives their SQLSTATE only in place of them, so this tries again.
bool is_refused_login(PGconn* handle, std::string_view message) {
  if (PQconnectionNeedsPassword(handle) != 0) return true;
  PQsetErrorVerbosity(handle, PQERRORS_SQLSTATE);
  PQreset(handle);
  const std::string_view codes = PQerrorMessage(handle);
  const auto has_any = [](std::string_view text, std::initializer_list<std::string_view> parts) {
    return std::ranges::any_of(parts, [&](auto part) { return text.find(part) != std::string_view::npos; });
  };
  // PgBouncer has one code for everything, but speaks only English.
  if (has_any(codes, {" 08P01\n"})) return has_any(message, {"authentication failed", "no such "});
  return has_any(codes, {" 28000\n", " 28P01\n", " 3D000\n", " 42501\n"});
}

// One that is like the last, or that came of waiting, is not looked into again.
Failure failure_of(PGconn* handle, const Failure& last, bool was_slow) {
  std::string message = one_line(PQerrorMessage(handle));
  if (message == last.message) return last;
  const bool is_refused = !was_slow && is_refused_login(handle, message);
  return {std::move(message), is_refused};
}

Handle checked(Handle handle, const Failure& failure) {
  if (!handle && failure.is_refused_login) {
    throw SetupError("PostgreSQL refused the login: " + failure.message +
                     ". Correct \"postgres\", or give the password in PGPASSWORD or ~/.pgpass");
  }
  if (!handle) throw Outage("cannot connect to PostgreSQL: " + failure.message);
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
  Handle result;  // null after a failure
  Failure failure;
};

Connector::Connector(std::string connection_string) : shared_(std::make_shared<Shared>()) {
  shared_->connection_string = std::move(connection_string);
}

Handle Connector::connect(Instant deadline) {
  validate_connection_string(shared_->connection_string);
  std::unique_lock lock(shared_->mutex);
  // A failure that nobody waited for is old news.
  if (shared_->result) return checked(std::move(shared_->result), {});
  if (!shared_->connecting) {
    std::thread([shared = shared_, last = shared_->failure,
                 timeout = shared_->was_slow ? kLongConnectTimeout : kConnectTimeout] {
      const Instant began = steady_now();
      Handle handle = open(shared->connection_string, timeout);
      // libpq counts in whole seconds, so it may give up one early.
      const bool was_slow = steady_now() - began >= kConnectTimeout - 1s;
      Failure failure;
      if (PQstatus(handle.get()) != CONNECTION_OK) {
        failure = failure_of(handle.get(), last, was_slow);
        handle.reset();
      }
      const std::lock_guard done(shared->mutex);
      shared->was_slow = was_slow;
      shared->failure = std::move(failure);
      shared->result = std::move(handle);
      shared->connecting = false;
      shared->changed.notify_all();
    }).detach();
    shared_->connecting = true;
  }
  shared_->changed.wait_until(lock, deadline, [&] { return !shared_->connecting || shared_->interrupted; });
  if (shared_->interrupted) throw Outage("the call to PostgreSQL was interrupted");
  if (shared_->connecting) throw Outage("cannot connect to PostgreSQL: no answer in time");
  return checked(std::move(shared_->result), shared_->failure);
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
