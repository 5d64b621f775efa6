#pragma once

#include <future>
#include <optional>

#include "redis/client.hpp"
#include "support/loop_thread.hpp"
#include "support/redis_server.hpp"

namespace bloomgate::redis {

// A client on a loop of its own, for use from the test's thread.
class TestClient {
 public:
  explicit TestClient(const Options& options) {
    thread_.run(
        [&] { client_.emplace(thread_.loop(), options, [this](const auto& now) { changes_.push_back(now); }); });
  }
  ~TestClient() {
    thread_.run([&] { client_.reset(); });
  }

  void run(const std::function<void(std::optional<Client>&)>& task) {
    thread_.run([&] { task(client_); });
  }

  std::future<Reply> start(std::initializer_list<std::string_view> command) {
    const auto promise = std::make_shared<std::promise<Reply>>();
    thread_.run([&] { client_->send(command, [promise](Reply& reply) { promise->set_value(std::move(reply)); }); });
    return promise->get_future();
  }

  Reply call(std::initializer_list<std::string_view> command) { return start(command).get(); }

  std::vector<std::string> changes() {
    std::vector<std::string> copy;
    thread_.run([&] { copy = changes_; });
    return copy;
  }

  bool becomes_well() {
    return test::comes_true([&] {
      const std::vector<std::string> seen = changes();
      return !seen.empty() && seen.back().empty();
    });
  }

 private:
  test::LoopThread thread_;
  std::optional<Client> client_;
  std::vector<std::string> changes_;
};

}  // namespace bloomgate::redis
