#include "support/redis_server.hpp"

#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include "support/postgres_server.hpp"

namespace bloomgate::test {
namespace {

std::string output_of(const std::string& command) {
  FILE* pipe = popen((command + " 2>&1").c_str(), "re");
  if (pipe == nullptr) throw std::runtime_error("cannot run " + command);
  std::string output;
  for (int c = fgetc(pipe); c != EOF; c = fgetc(pipe)) output.push_back(static_cast<char>(c));
  pclose(pipe);
  if (output.ends_with('\n')) output.pop_back();
  return output;
}

bool is_listening(std::uint16_t port) {
  const sockaddr_in address{.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  const int descriptor = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const bool connected = connect(descriptor, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
  close(descriptor);
  return connected;
}

std::uint16_t free_port() {
  return static_cast<std::uint16_t>(free_postgres_port());
}

}  // namespace

RedisServer::RedisServer(const std::vector<std::string>& settings, Kind kind)
    : kind_(kind),
      directory_(std::filesystem::temp_directory_path() / "bloomgate-redis-XXXXXX"),
      port_(free_port()),
      bus_port_(free_port()) {
  if (mkdtemp(directory_.data()) == nullptr) throw std::runtime_error("cannot make " + directory_);
  std::ofstream config(directory_ + "/redis.conf");
  config << "bind 127.0.0.1\nlogfile log\ndir " << directory_ << "\n";
  if (kind != Kind::sentinel) config << "save \"\"\nrepl-diskless-sync-delay 0\n";
  if (kind == Kind::cluster_node) config << "cluster-enabled yes\ncluster-port " << bus_port_ << "\n";
  if (kind == Kind::tls) {
    output_of("cd '" + directory_ +
              "' && openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
              " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem");
    config << "port 0\ntls-cert-file cert.pem\ntls-key-file key.pem\ntls-auth-clients no\ntls-";
  }
  config << "port " << port_ << "\n";
  for (const std::string& line : settings) config << line << "\n";
  config.close();
  start();
}

RedisServer::~RedisServer() {
  kill();
  std::error_code ignored;
  std::filesystem::remove_all(directory_, ignored);
}

redis::Options RedisServer::options() const {
  redis::Options options{.nodes = {{"127.0.0.1", port_}}, .secure = kind_ == Kind::tls, .timeout = 10s};
  if (options.secure) options.trust.ca_file = directory_ + "/cert.pem";
  return options;
}

std::string RedisServer::cli(const std::string& arguments) const {
  return output_of("redis-cli -h 127.0.0.1 -p " + std::to_string(port_) + " " + arguments);
}

void RedisServer::start() {
  const char* chosen = std::getenv("BLOOMGATE_REDIS_SERVER");
  const char* program = chosen != nullptr ? chosen : "redis-server";
  const std::string config = directory_ + "/redis.conf";
  process_ = fork();
  if (process_ < 0) throw std::runtime_error("cannot fork");
  if (process_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    execlp(program, program, config.c_str(), kind_ == Kind::sentinel ? "--sentinel" : nullptr, nullptr);
    _exit(127);
  }
  bool has_exited = false;
  const bool has_settled = comes_true([&] {
    has_exited = waitpid(process_, nullptr, WNOHANG) != 0;
    return has_exited || is_listening(port_);
  });
  if (has_settled && !has_exited) return;
  if (has_exited) process_ = 0;
  kill();
  throw std::runtime_error(std::string(program) + " did not start: " + output_of("tail '" + directory_ + "/log'"));
}

void RedisServer::kill() {
  if (process_ <= 0) return;
  ::kill(process_, SIGKILL);
  waitpid(process_, nullptr, 0);
  process_ = 0;
}

void RedisServer::freeze() const {
  if (process_ <= 0) throw std::runtime_error("Redis is not running");
  ::kill(process_, SIGSTOP);
  waitpid(process_, nullptr, WUNTRACED);
}

void RedisServer::thaw() const {
  if (process_ > 0) ::kill(process_, SIGCONT);
}

bool comes_true(const std::function<bool()>& condition) {
  for (const Instant deadline = steady_now() + 30s; steady_now() < deadline; std::this_thread::sleep_for(5ms)) {
    if (condition()) return true;
  }
  return false;
}

}  // namespace bloomgate::test
