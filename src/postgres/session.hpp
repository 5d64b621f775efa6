#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "postgres/connection.hpp"
#include "postgres/connector.hpp"

namespace bloomgate::postgres {

// One login to the server. Calls block for as long as it takes; Connection gives them deadlines.
// They throw Refusal, Setback or Outage, after which is_idle() tells whether it can still be used.
class Session {
 public:
  explicit Session(Handle handle);
  ~Session();
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  Result execute(const std::string& sql);
  Rows query(const std::string& sql);
  void copy(const std::string& query, const std::function<void(std::string_view)>& on_line);

  void send(const Request& request);
  Rows receive();
  std::size_t unanswered() const { return unanswered_; }
  bool await_answer(Duration timeout);

  // Connected, in no transaction, and owed no answer.
  bool is_idle() const;
  std::uint64_t notices() const { return notices_; }
  PGconn* handle() const { return handle_; }
  // Our own copy: libpq closes its one on failure, and the number may then be another's.
  int socket() const { return socket_; }

 private:
  class Client;

  Rows checked(PGresult* result, ExecStatusType expected) const;

  PGconn* handle_;
  std::unique_ptr<Client> client_;
  int socket_ = -1;
  std::size_t unanswered_ = 0;
  std::uint64_t notices_ = 0;
};

}  // namespace bloomgate::postgres
