#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <future>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "postgres/feed.hpp"
#include "postgres/install.hpp"
#include "postgres/loader.hpp"
#include "postgres/lookup_pool.hpp"
#include "support/postgres_server.hpp"

namespace bloomgate::postgres {

using test::PostgresServer;
using test::SqlSession;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Pair;
using testing::UnorderedElementsAre;
using Status = LookupResult::Status;
using Counts = std::map<std::string, int>;
using namespace std::string_literals;

constexpr Duration kTimeout = 20s;
inline const Source kProducts{"products", {"id"}};

// The message of the Error that `call` throws.
template <class Error = SetupError>
std::string failure_of(const std::function<void()>& call) {
  try {
    call();
  } catch (const Error& error) {
    return error.what();
  }
  return "nothing was thrown";
}

// Polls from where it last stopped.
struct Follower {
  Feed feed;
  std::vector<Source> sources;
  Poll last;

  Follower(const std::string& url, std::vector<Source> followed) : feed(url), sources(std::move(followed)) {
    feed.let_cursor_lag(true);
    poll();
  }

  // Returns each touched key of the first source, with its net count.
  Counts poll() {
    Poll next = feed.poll(last.cursor, sources, kTimeout);
    if (!next.moved) return {};
    if (next.states.empty()) next.states = last.states;
    last = std::move(next);
    return counts(0);
  }

  Counts counts(std::size_t source) const {
    Counts net;
    for (const Change& change : last.changes.at(source).changes) net[change.key] += change.count;
    return net;
  }

  SourceState state(std::size_t source = 0) {
    poll();
    return last.states.at(source);
  }
};

inline std::shared_ptr<const LookupPool::Executor> inline_executor() {
  return std::make_shared<const LookupPool::Executor>([](const LookupPool::Task& task) { task(); });
}

inline std::future<LookupResult> ask(LookupPool& pool, const std::shared_ptr<const LookupSpec>& spec, std::string key,
                                     const std::shared_ptr<const LookupPool::Executor>& executor = inline_executor()) {
  auto answer = std::make_shared<std::promise<LookupResult>>();
  pool.look_up(spec, std::move(key), executor, [answer](LookupResult result) { answer->set_value(std::move(result)); });
  return answer->get_future();
}

inline std::vector<std::string> load_keys(const std::string& url, const LoadRequest& request) {
  std::vector<std::string> all;
  const Census census =
      Loader(url).load(request, nullptr, [&](auto keys) { all.insert(all.end(), keys.begin(), keys.end()); });
  EXPECT_EQ(census.rows, all.size());
  return all;
}

// A database that the role "app" owns, with a table of products. Neither "app" nor "gateway" is a superuser.
class DatabaseTest : public testing::Test {
 protected:
  explicit DatabaseTest(PostgresServer& on = PostgresServer::shared(), const std::string& options = "")
      : server(on), database(create(on, options)), app(url("app")), admin(url("postgres")) {
    app.run(
        "ALTER DEFAULT PRIVILEGES IN SCHEMA public GRANT SELECT ON TABLES TO gateway;"
        "CREATE TABLE products (id int PRIMARY KEY, name text)");
  }

  static std::string create(PostgresServer& on, const std::string& options = "") {
    SqlSession(on.url()).run(R"(DO $$ BEGIN
      CREATE ROLE app LOGIN; CREATE ROLE gateway LOGIN; CREATE ROLE stranger LOGIN;
      EXCEPTION WHEN duplicate_object THEN NULL; END $$)");
    return on.create_database("OWNER app " + options);
  }

  std::string url(const std::string& role = "gateway") const { return server.url(database, role); }

  std::vector<std::string> watch(const std::vector<Source>& sources = {kProducts}, const std::string& role = "app") {
    return install(url(role), {.sources = sources, .readers = {"gateway"}});
  }

  Follower follow(const std::vector<Source>& sources = {kProducts}) {
    watch(sources);
    return {url(), sources};
  }

  int server_version() { return std::stoi(admin.run("SHOW server_version_num")) / 10000; }

  // On the server, since a lookup waits for only a few milliseconds at a time.
  void wait_for_lock_waiter() {
    admin.run(R"(SET LOCAL statement_timeout = '20s'; DO $$ BEGIN
      WHILE NOT EXISTS (SELECT FROM pg_locks WHERE NOT granted) LOOP PERFORM pg_sleep(0.001); END LOOP; END $$)");
  }

  PostgresServer& server;
  std::string database;
  SqlSession app;
  SqlSession admin;
};

}  // namespace bloomgate::postgres
