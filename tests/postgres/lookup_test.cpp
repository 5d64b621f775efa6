#include <atomic>

#include "database_test.hpp"

namespace bloomgate::postgres {
namespace {

class LookupTest : public DatabaseTest {
 protected:
  explicit LookupTest(const std::string& options = "") : DatabaseTest(PostgresServer::shared(), options) {
    app.run("INSERT INTO products VALUES (1, 'lamp'), (2, 'desk'), (3, NULL)");
  }

  // Asks while the only connection is busy, so that all keys share a batch.
  std::vector<std::string> answers(LookupSpec spec, const std::vector<std::string>& keys) {
    app.run("SELECT pg_advisory_lock(1)");
    pool.list_keys("SELECT pg_advisory_xact_lock(1)", 1, inline_executor(), [](const auto&, const auto&) {});
    std::atomic<int> deliveries = 0;
    const auto executor = std::make_shared<const LookupPool::Executor>([&](const LookupPool::Task& task) {
      ++deliveries;
      task();
    });
    const auto shared = std::make_shared<const LookupSpec>(std::move(spec));
    std::vector<std::future<LookupResult>> pending;
    pending.reserve(keys.size());
    for (const auto& key : keys) pending.push_back(ask(pool, shared, key, executor));
    app.run("SELECT pg_advisory_unlock(1)");

    std::vector<std::string> texts;
    for (auto& answer : pending) {
      const LookupResult result = answer.get();
      const char* status = result.status == Status::found    ? "found"
                           : result.status == Status::absent ? "absent"
                                                             : "failed: ";
      texts.push_back(status + result.text);
    }
    EXPECT_EQ(deliveries, 1);
    return texts;
  }

  std::shared_ptr<const LookupSpec> products = std::make_shared<const LookupSpec>(LookupSpec{kProducts});
  LookupPool pool{{.connection_string = url(), .connections = 1, .timeout = kTimeout}};
};

TEST_F(LookupTest, AnImpossibleKeyFailsNoOther) {
  EXPECT_THAT(answers({kProducts}, {"1", "9", "5000000000", "99999999999999999999", "01", "", "1\0"s, "1'", "1"}),
              ElementsAre("found", "absent", "absent", "absent", "absent", "absent", "absent", "absent", "found"));
  app.run(R"(INSERT INTO products VALUES (4, 'NULL'), (5, '"a\", ''b''}'), (6, ''), (7, '🌸'))");
  EXPECT_THAT(answers({{"products", {"name"}}}, {"\xff", "\xed\xa0\x80", "NULL", R"("a\", 'b'})", "", "🌸", "LAMP"}),
              ElementsAre("absent", "absent", "found", "found", "found", "found", "absent"));
}

TEST_F(LookupTest, CompositeKeysExtraKeysAndWhere) {
  app.run("CREATE TABLE merged (old bigint, title varchar); INSERT INTO merged VALUES (8, 'desk'), (1, 'lamp')");
  const LookupSpec spec{.source = {"products", {"id", "name"}},
                        .extra_keys = {{"merged", {"old", "title"}}},
                        .where = "products.name <> 'desk' OR false -- hidden"};
  EXPECT_THAT(answers(spec, {"1\0lamp"s, "2\0desk"s, "8\0desk"s, "1\0desk"s, "1"}),
              ElementsAre("found", "absent", "found", "absent", "absent"));
}

TEST_F(LookupTest, ServesAQuerysJson) {
  const auto query = [&](const char* sql) { return answers({.source = kProducts, .query = sql}, {"1", "3", "9"}); };
  EXPECT_THAT(query("SELECT id, name AS answer, '$1' AS x FROM products WHERE id = $1 AND name IS NOT NULL;"),
              ElementsAre(R"(found{"id":1,"answer":"lamp","x":"$1"})", "absent", "absent"));
  EXPECT_THAT(query("SELECT to_jsonb(name) FROM products WHERE id = $1"),
              ElementsAre("found\"lamp\"", "absent", "absent"));
  EXPECT_THAT(query("SELECT repeat('a', $1)"),
              ElementsAre(R"(found{"repeat":"a"})", R"(found{"repeat":"aaa"})", "absent"));
  EXPECT_THAT(query("SELECT 6 / ($1 - 1) AS n"), ElementsAre("failed: division by zero", R"(found{"n":3})", "absent"));
  EXPECT_THAT(query("SELECT id FROM products WHERE id >= $1"),
              ElementsAre(HasSubstr("several rows"), R"(found{"id":3})", "absent"));
}

TEST_F(LookupTest, AQueryCannotWrite) {
  app.run("CREATE SEQUENCE tickets; GRANT ALL ON tickets TO gateway");
  EXPECT_THAT(answers({.source = kProducts, .query = "SELECT nextval('tickets')"}, {"1"}),
              ElementsAre(HasSubstr("read-only")));
}

TEST_F(LookupTest, UsesTheIndex) {
  app.run("INSERT INTO products SELECT n, n FROM generate_series(10, 50000) n; ANALYZE products");
  const std::string scans = "SELECT seq_scan FROM pg_stat_user_tables WHERE relname = 'products'";
  {
    LookupPool brief({.connection_string = url(), .timeout = kTimeout});
    EXPECT_EQ(ask(brief, products, "5000000000").get().status, Status::absent);
    EXPECT_EQ(
        ask(brief, std::make_shared<LookupSpec>(LookupSpec{{"products", {"id", "name"}}}), "1\0lamp"s).get().status,
        Status::found);
  }
  admin.wait_until("SELECT idx_scan >= 2 FROM pg_stat_user_tables WHERE relname = 'products'");
  EXPECT_LE(std::stoi(admin.run(scans)), 1) << "only the building of the index scans the table";
}

TEST_F(LookupTest, NeitherCompilesNorStartsParallelWorkers) {
  const char* where = "current_setting('jit') = 'off' AND current_setting('max_parallel_workers_per_gather') = '0'";
  EXPECT_THAT(answers({.source = kProducts, .where = where}, {"1"}), ElementsAre("found"));
}

TEST_F(LookupTest, FollowsTheSchema) {
  EXPECT_EQ(ask(pool, products, "x").get().status, Status::absent);
  app.run("ALTER TABLE products ALTER id TYPE text; INSERT INTO products VALUES ('x')");
  EXPECT_EQ(ask(pool, products, "x").get().status, Status::found);
  app.run("ALTER TABLE products ENABLE ROW LEVEL SECURITY");
  const LookupResult hidden = ask(pool, products, "x").get();
  EXPECT_EQ(hidden.status, Status::failed);
  EXPECT_THAT(hidden.text, HasSubstr("row-level security"));
}

TEST_F(LookupTest, ReplacesADeadConnection) {
  EXPECT_EQ(ask(pool, products, "1").get().status, Status::found);
  admin.wait_until("SELECT count(pg_terminate_backend(pid)) = 0 FROM pg_stat_activity WHERE usename = 'gateway'");
  EXPECT_EQ(ask(pool, products, "1").get().status, Status::found);
}

TEST_F(LookupTest, ATimeoutIsAFailureAndAFullQueueAnOverload) {
  LookupPool small({.connection_string = url(), .connections = 1, .max_queued = 1, .timeout = 1500ms});
  app.run("BEGIN; LOCK products");
  auto running = ask(small, products, "1");
  wait_for_lock_waiter();
  auto queued = ask(small, products, "2");
  EXPECT_EQ(ask(small, products, "3").get().status, Status::overloaded);
  EXPECT_EQ(running.get().status, Status::failed);
  EXPECT_EQ(queued.get().status, Status::failed);
  app.run("COMMIT");
  EXPECT_EQ(ask(small, products, "1").get().status, Status::found);
}

TEST_F(LookupTest, ShutdownFailsWhatIsUnanswered) {
  app.run("BEGIN; LOCK products");
  std::future<LookupResult> running;
  std::future<LookupResult> queued;
  {
    LookupPool doomed({.connection_string = url(), .connections = 1, .timeout = 1h});
    running = ask(doomed, products, "1");
    wait_for_lock_waiter();
    queued = ask(doomed, products, "2");
  }
  EXPECT_THAT(running.get().text, HasSubstr("interrupted"));
  EXPECT_EQ(queued.get().status, Status::failed);
}

TEST_F(LookupTest, ListsKeys) {
  const auto list = [&](const char* query) {
    const auto answer = std::make_shared<std::promise<std::vector<std::string>>>();
    pool.list_keys(query, 1, inline_executor(),
                   [answer](const std::vector<std::string>& keys, const std::string& failure) {
                     answer->set_value(failure.empty() ? keys : std::vector{failure});
                   });
    return answer->get_future().get();
  };
  EXPECT_THAT(list("SELECT id, name FROM products ORDER BY id DESC;"), ElementsAre("2\0desk"s));
  EXPECT_THAT(list("SELECT nothing"), ElementsAre(HasSubstr("does not exist")));
}

struct Latin1Test : LookupTest {
  Latin1Test() : LookupTest("ENCODING LATIN1") {}
};

TEST_F(Latin1Test, KeysAreUtf8AndOneThatTheDatabaseCannotHoldIsAbsent) {
  const Source names{"products", {"name"}};
  Follower follower = follow({names});
  app.run("INSERT INTO products VALUES (4, 'café')");
  EXPECT_EQ(follower.poll(), (Counts{{"café", 1}}));
  EXPECT_THAT(load_keys(url(), {.sources = {names}}), testing::Contains("café"));
  EXPECT_THAT(answers({names}, {"café", "🌸", "lamp"}), ElementsAre("found", "absent", "found"));
}

}  // namespace
}  // namespace bloomgate::postgres
