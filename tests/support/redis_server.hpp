#pragma once

#include <sys/types.h>

#include <functional>
#include <string>
#include <vector>

#include "redis/options.hpp"

namespace bloomgate::test {

// A throwaway Redis on loopback. The environment variable BLOOMGATE_REDIS_SERVER names another program to run in place
// of redis-server, such as valkey-server. Failures throw std::runtime_error.
class RedisServer {
 public:
  enum class Kind { plain, tls, sentinel, cluster_node };

  // Starts it. Settings are lines of redis.conf.
  explicit RedisServer(const std::vector<std::string>& settings = {}, Kind kind = Kind::plain);
  ~RedisServer();
  RedisServer(const RedisServer&) = delete;
  RedisServer& operator=(const RedisServer&) = delete;

  std::uint16_t port() const { return port_; }
  std::uint16_t bus_port() const { return bus_port_; }
  // With a timeout that a busy machine does not reach. For TLS they trust the certificate, which names 127.0.0.1.
  redis::Options options() const;

  // Runs redis-cli with these arguments, which a shell reads, and returns its output without the last line break.
  std::string cli(const std::string& arguments) const;

  void start();
  void kill();
  // A frozen server's sockets stay open and silent.
  void freeze() const;
  void thaw() const;

 private:
  Kind kind_;
  std::string directory_;
  std::uint16_t port_;
  std::uint16_t bus_port_;
  pid_t process_ = 0;
};

// Whether the condition came true within 30 seconds.
bool comes_true(const std::function<bool()>& condition);

}  // namespace bloomgate::test
