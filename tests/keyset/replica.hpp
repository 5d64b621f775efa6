#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "keyset/fence/fence.hpp"
#include "keyset/registry.hpp"
#include "keyset/watch_reader.hpp"
#include "support/loop_thread.hpp"
#include "support/postgres_server.hpp"
#include "support/redis_server.hpp"

namespace bloomgate::keyset {

using test::comes_true;
using testing::HasSubstr;

// A database of its own, with products 1 to `rows`.
class Shop {
 public:
  explicit Shop(int rows = 100, test::PostgresServer& server = test::PostgresServer::shared());

  std::string run(const std::string& statements) { return session_.run(statements); }
  void wait_until(const std::string& query) { session_.wait_until(query); }
  void install(const WatchSpec& watch) const;
  void prune_everything();

  const std::string& url() const { return url_; }
  RegistryOptions options() const;

 private:
  std::string url_;
  test::SqlSession session_;
};

// At a rate so low that no test meets a false positive.
WatchSpec products(FilterKind kind = FilterKind::plain);

// A registry and one worker that uses it. Questions pass the fence first, as the gateway's do.
class Replica {
 public:
  Replica(const RegistryOptions& options, const WatchSpec& spec, const std::optional<redis::Options>& redis = {});
  // Installs the feed if the spec has one, and waits until it is protecting.
  Replica(const Shop& shop, const WatchSpec& spec, const std::optional<redis::Options>& redis = {});
  ~Replica();

  WatchStatus status() const { return registry.status(*watch); }
  // Throws, with the reason, if that does not come about.
  void await_protection();
  Verification rebuild();
  Delivery purge(std::optional<std::string> key);

  bool pass_fence();
  Presence presence(const std::string& key);
  cache::Stamp stamp();
  bool is_current(const cache::Stamp& stamp, const std::string& key);

  // Runs on the worker.
  template <class Question>
  auto ask(Question question) {
    decltype(question(*reader_)) answer{};
    worker_.run([&] { answer = question(*reader_); });
    return answer;
  }
  void with_fence(const std::function<void(Fence&)>& use);

  Registry registry;
  std::shared_ptr<Watch> watch;

 private:
  void require_proof();

  bool has_feed_;
  test::LoopThread worker_;
  std::optional<Fence> fence_;
  std::optional<WatchReader> reader_;
};

}  // namespace bloomgate::keyset
