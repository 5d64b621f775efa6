#include <set>

#include "database_test.hpp"

namespace bloomgate::postgres {
namespace {

class LoaderTest : public DatabaseTest {
 protected:
  // More than the sockets' buffers hold, so the server is still sending during the first batch.
  static constexpr const char* kFill =
      "INSERT INTO products SELECT n, repeat('x', 200) || n FROM generate_series(1, 100000) n";
  const LoadRequest long_load{.sources = {{"products", {"name"}}}, .has_feed = false};
};

TEST_F(LoaderTest, CountsSamplesAndStreamsOneSnapshot) {
  app.run(
      "INSERT INTO products SELECT generate_series(1, 60000); CREATE TABLE merged (old bigint);"
      "INSERT INTO merged VALUES (-1), (-1), (NULL)");
  const std::vector<Source> sources{kProducts, {"merged", {"old"}}};
  Follower follower = follow(sources);
  std::multiset<std::string> keys;
  const Census census = Loader(url()).load(
      {.sources = sources},
      [&](const Census& early) {
        EXPECT_EQ(early.rows, 60002U);
        app.run("INSERT INTO products VALUES (0); DELETE FROM merged");
      },
      [&](auto batch) {
        for (const auto key : batch) keys.emplace(key);
      });
  EXPECT_EQ(keys.size(), census.rows);
  EXPECT_EQ(keys.count("-1"), 2U);
  EXPECT_EQ(std::set(census.sample.begin(), census.sample.end()).size(), 1001U);
  for (const auto& key : census.sample) EXPECT_TRUE(keys.contains(key)) << key;
  EXPECT_THAT(census.fingerprints, ElementsAre(follower.state(0).fingerprint, follower.state(1).fingerprint));

  follower.last.cursor = census.cursor;
  EXPECT_EQ(follower.poll(), (Counts{{"0", 1}}));
  EXPECT_EQ(Loader(url()).census({.sources = sources}).rows, 60001U);
}

TEST_F(LoaderTest, ReadsViewsAndEmptyTablesWithoutTheFeed) {
  EXPECT_THAT(load_keys(url(), {.sources = {kProducts}, .has_feed = false}), IsEmpty());
  app.run(
      "INSERT INTO products SELECT generate_series(1, 9000); CREATE VIEW even AS SELECT id FROM products WHERE id % 2 "
      "= 0;"
      "CREATE MATERIALIZED VIEW few AS SELECT id FROM products WHERE id < 3");
  const Census census = Loader(url()).census({.sources = {{"even", {"id"}}}, .has_feed = false});
  EXPECT_EQ(census.rows, 4500U);
  EXPECT_EQ(census.sample.size(), 1000U);
  EXPECT_THAT(load_keys(url(), {.sources = {{"few", {"id"}}}, .has_feed = false}), UnorderedElementsAre("1", "2"));
}

TEST_F(LoaderTest, RefusesWhatWouldLoseKeys) {
  watch();
  EXPECT_THAT(failure_of([&] {
                load_keys(url(), {.sources = {kProducts, {"products", {"name"}}}});
              }),
              HasSubstr("differs in type"));
  EXPECT_THAT(failure_of([&] { load_keys(url(), {.sources = {{"products", {"name"}}}}); }), HasSubstr("no trigger"));
  app.run("ALTER TABLE products ENABLE ROW LEVEL SECURITY");
  EXPECT_THAT(failure_of([&] { load_keys(url(), {.sources = {kProducts}}); }), HasSubstr("BYPASSRLS"));
}

TEST_F(LoaderTest, SeesEveryRowOfATableThatIsBeingRewritten) {
  app.run("INSERT INTO products VALUES (1), (2)");
  watch();
  app.run("BEGIN; ALTER TABLE products ALTER id TYPE text");
  auto loading = std::async(std::launch::async, [&] { return load_keys(url(), {.sources = {kProducts}}); });
  wait_for_lock_waiter();
  app.run("COMMIT");
  EXPECT_THAT(loading.get(), UnorderedElementsAre("1", "2"));
}

TEST_F(LoaderTest, HoldsNoTableWhileItWaitsForAnother) {
  app.run("CREATE TABLE merged (id int); INSERT INTO merged VALUES (1)");
  app.run("BEGIN; LOCK merged");
  auto loading = std::async(std::launch::async, [&] {
    return load_keys(url(), {.sources = {kProducts, {"merged", {"id"}}}, .has_feed = false});
  });
  wait_for_lock_waiter();
  EXPECT_NO_THROW(app.run("LOCK products NOWAIT"));
  app.run("COMMIT");
  EXPECT_THAT(loading.get(), ElementsAre("1"));
}

TEST_F(LoaderTest, OutlastsItsRolesTransactionTimeout) {
  if (server_version() < 17) GTEST_SKIP() << "there is no such setting";
  app.run("CREATE VIEW slow AS SELECT 1 AS id FROM pg_sleep(0.6)");
  admin.run("ALTER ROLE gateway IN DATABASE " + database + " SET transaction_timeout = '500ms'");
  EXPECT_EQ(Loader(url()).census({.sources = {{"slow", {"id"}}}, .has_feed = false, .sample_size = 0}).rows, 1U);
}

TEST_F(LoaderTest, GivesWayToAMigration) {
  app.run(kFill);
  app.run("SET lock_timeout = '20s'");
  const auto migrate = [&](const auto&) { app.run("ALTER TABLE products ADD IF NOT EXISTS price int"); };
  EXPECT_THROW(Loader(url()).load(long_load, nullptr, migrate), GaveWay);
  EXPECT_THROW(Loader(url()).load(long_load, migrate, [](auto) {}), GaveWay);
}

TEST_F(LoaderTest, AStreamThatIsCutOffFails) {
  app.run(kFill);
  const auto cut = [&](auto) {
    admin.run("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE query LIKE 'COPY%'");
  };
  EXPECT_THROW(Loader(url()).load(long_load, nullptr, cut), Outage);
}

TEST_F(LoaderTest, StopsWhenAskedAndLetsGoOfItsLock) {
  app.run(kFill);
  Loader loader(url());
  EXPECT_THROW(loader.load(long_load, nullptr, [](auto) { throw std::bad_alloc(); }), std::bad_alloc);
  EXPECT_THAT(failure_of<Outage>([&] { loader.load(long_load, nullptr, [&](auto) { loader.interrupt(); }); }),
              HasSubstr("interrupted"));
  EXPECT_THROW(loader.census(long_load), Outage);
  admin.wait_until("SELECT NOT EXISTS (SELECT FROM pg_locks WHERE relation = 'products'::regclass)");
}

TEST_F(LoaderTest, AScanMayOutlastTheSilenceTimeout) {
  app.run("CREATE VIEW slow AS SELECT 1 AS id FROM pg_sleep(1.5)");
  const LoadRequest request{.sources = {{"slow", {"id"}}}, .has_feed = false, .sample_size = 0, .silence_timeout = 1s};
  EXPECT_EQ(Loader(url()).census(request).rows, 1U);
}

}  // namespace
}  // namespace bloomgate::postgres
