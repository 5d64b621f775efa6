#pragma once

#include <functional>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "net/loop.hpp"
#include "redis/options.hpp"
#include "redis/reply.hpp"

namespace bloomgate::redis {

// For each server. A command past either limit fails at once.
constexpr std::size_t kMaxOutstandingCommands = 65'536;
constexpr std::size_t kMaxOutstandingBytes = std::size_t{64} << 20;

// One loop's connections to a server, to the master that Sentinel names, or to a cluster. It connects and reconnects
// by itself. Commands of one turn of the loop share a write. A server that owes a reply and stays silent for
// Options::timeout, plus time to move a large command, loses its connection, and all that it owed fails.
class Client {
 public:
  // Told the result of the first attempt to connect, then each change of problem().
  using Observer = std::function<void(const std::string& problem)>;

  // Without an observer, changes are logged. Throws SetupError if the TLS authorities cannot be read.
  Client(net::Loop& loop, const Options& options, Observer observer = {});
  ~Client();
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;

  // Copies the arguments, which may hold any bytes. Calls back once, later, unless the client is destroyed first, which
  // a callback may do; `done` may be empty. A command waits for the first attempt to connect, and later fails quickly
  // while Redis is down. In a cluster it goes to the node of its first key: the second argument, or EVAL's fourth.
  void send(std::span<const std::string_view> command, Callback done);
  void send(std::initializer_list<std::string_view> command, Callback done) {
    send(std::span(command.begin(), command.size()), std::move(done));
  }

  // Whether a command on this key would be sent without waiting for a connection.
  bool is_available(std::string_view key) const;

  // Empty while every server that is needed answers. It holds no secret.
  const std::string& problem() const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

// Connects and sends one command on a loop of its own, for commands and tests.
Reply send_and_wait(const Options& options, std::initializer_list<std::string_view> command);

}  // namespace bloomgate::redis
