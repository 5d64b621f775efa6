// Ways in which a change could get past the log, or the log's upkeep could stop or get in the application's way.
#include <fmt/core.h>

#include <thread>

#include "database_test.hpp"

namespace bloomgate::postgres {
namespace {

using UnloggedTest = DatabaseTest;
using UpkeepTest = DatabaseTest;

TEST_F(UnloggedTest, ASwapIsSeenThoughAPollFellBetweenItsCommitAndItsInvalidations) {
  std::string other_changes;
  for (int n = 0; n < 200; ++n) {
    app.run(fmt::format("CREATE TABLE x{} ()", n));
    other_changes += fmt::format("ALTER TABLE x{} SET (fillfactor = 90);", n);
  }
  Follower follower = follow();
  for (int round = 0; round < 20; ++round) {
    app.run("CREATE TABLE next (id int)");
    {
      const std::jthread poller([&](const std::stop_token& stop) {
        while (!stop.stop_requested()) follower.poll();
      });
      app.run(fmt::format("{}ALTER TABLE products RENAME TO old{}; ALTER TABLE next RENAME TO products", other_changes,
                          round));
    }
    ASSERT_THAT(follower.state().problem, HasSubstr("no trigger")) << round;
    watch();
    ASSERT_EQ(follower.state().problem, "");
  }
}

TEST_F(UnloggedTest, ATableThatTakesOverANameIsSeen) {
  app.run("CREATE SCHEMA gateway; GRANT USAGE ON SCHEMA gateway TO gateway; CREATE TABLE brands (id int)");
  Follower follower = follow({kProducts, {"public.Brands", {"id"}}});
  app.run("CREATE TABLE gateway.products (id int)");
  EXPECT_THAT(follower.state(0).problem, HasSubstr("no trigger"));
  app.run(R"(CREATE TABLE "Brands" (id int))");
  EXPECT_THAT(follower.state(1).problem, HasSubstr("no trigger"));
}

TEST_F(UnloggedTest, ATableThatTakesOverANameFromANewSchemaIsSeen) {
  Follower follower = follow();
  follower.poll();
  app.run("CREATE SCHEMA gateway; GRANT USAGE ON SCHEMA gateway TO gateway");
  EXPECT_EQ(follower.state().problem, "");
  app.run("CREATE TABLE gateway.products (id int)");
  EXPECT_THAT(follower.state().problem, HasSubstr("no trigger"));
}

TEST_F(UnloggedTest, ARenamedEnumLabelChangesTheLayout) {
  app.run("CREATE TYPE stock AS ENUM ('old'); ALTER TABLE products ADD stock stock[]");
  const SourceState before = follow().state();
  app.run("ALTER TYPE stock RENAME VALUE 'old' TO 'new'");
  const SourceState after = follow().state();
  EXPECT_EQ(after.fingerprint, before.fingerprint);
  EXPECT_NE(after.layout, before.layout);
}

TEST_F(UnloggedTest, ATriggerFunctionThatIsReplacedAndPutBackIsSeen) {
  Follower follower = follow();
  const std::uint64_t before = follower.state().fingerprint;
  const std::string trigger = "FROM pg_trigger WHERE tgrelid = 'products'::regclass";
  const std::string original = app.run("SELECT pg_get_functiondef(tgfoid) " + trigger);
  app.run(
      fmt::format("CREATE OR REPLACE FUNCTION {}() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';"
                  "INSERT INTO products VALUES (1); {}",
                  app.run("SELECT tgfoid::regproc " + trigger), original));
  watch({{"products", {"name"}}});
  EXPECT_EQ(follower.state().problem, "");
  EXPECT_NE(follower.state().fingerprint, before);
}

TEST_F(UnloggedTest, ADatabaseThatIsPutBackFromACopyHasNoEpoch) {
  const std::string name = create(server);
  SqlSession(server.url(name)).run("CREATE TABLE products (id int)");
  install(server.url(name), {.sources = {kProducts}});
  admin.run(fmt::format("CREATE DATABASE {0}_copy TEMPLATE {0}", name));
  Follower follower(server.url(name), {kProducts});
  EXPECT_NE(follower.last.cursor.epoch, 0U);
  admin.run(fmt::format("DROP DATABASE {} WITH (FORCE)", name));
  admin.run(fmt::format("CREATE DATABASE {0} TEMPLATE {0}_copy", name));
  follower.poll();
  EXPECT_EQ(follower.last.cursor.epoch, 0U);
}

TEST_F(UnloggedTest, AVirtualColumnIsAKeyLikeAnyOther) {
  if (server_version() < 18) GTEST_SKIP() << "there are no virtual columns";
  app.run("ALTER TABLE products ADD slug text GENERATED ALWAYS AS (lower(name) || 10 / id) VIRTUAL");
  Follower follower = follow({{"products", {"slug"}}, kProducts});
  app.run("INSERT INTO products VALUES (1, 'Chair')");
  EXPECT_EQ(follower.poll(), (Counts{{"chair10", 1}}));
  app.run("UPDATE products SET name = 'Desk'; INSERT INTO products VALUES (0, 'Divides by zero')");
  EXPECT_EQ(follower.poll(), (Counts{{"chair10", -1}, {"desk10", 1}}));
  EXPECT_EQ(follower.counts(1), (Counts{{"0", 1}, {"1", 0}}));

  for (const std::string change : {"ALTER slug SET EXPRESSION AS (upper(name))", "RENAME name TO title"}) {
    app.run("DELETE FROM products; ALTER TABLE products " + change + "; INSERT INTO products VALUES (1, 'a')");
    EXPECT_THAT(follower.state().problem, HasSubstr("bloomgate install")) << change;
    watch();
    follower.poll();
    app.run("INSERT INTO products VALUES (2, 'b')");
    EXPECT_EQ(follower.poll(), (Counts{{"B", 1}})) << change;
  }
}

TEST_F(UnloggedTest, RowLevelSecurityOnTheLogStopsTheFeedUntilItIsInstalledAgain) {
  Follower follower = follow();
  app.run("ALTER TABLE bloomgate.change_log ENABLE ROW LEVEL SECURITY; INSERT INTO products VALUES (1)");
  EXPECT_THAT(failure_of([&] { follower.poll(); }), HasSubstr("row-level security"));
  watch();
  EXPECT_EQ(follower.poll(), (Counts{{"1", 1}}));

  app.run("ALTER TABLE bloomgate.feed_state ENABLE ROW LEVEL SECURITY");
  EXPECT_THAT(failure_of([&] { follower.feed.prune(0s, kTimeout); }), HasSubstr("row-level security"));
  watch();
  EXPECT_NO_THROW(follower.feed.prune(0s, kTimeout));
}

TEST_F(UnloggedTest, RemovingChangesByHandEndsTheEpoch) {
  Follower follower = follow();
  for (const char* sql : {"DELETE FROM bloomgate.change_log", "UPDATE bloomgate.change_log SET key = ''",
                          "DELETE FROM bloomgate.feed_state", "SELECT bloomgate.empty_log()"}) {
    app.run(sql);
    follower.poll();
    EXPECT_EQ(follower.last.cursor.epoch, 0U) << sql;
    follower.feed.reseed(kTimeout);
    follower.poll();
    EXPECT_NE(follower.last.cursor.epoch, 0U) << sql;
  }
}

TEST_F(UpkeepTest, EmptyingTheLogDoesNotKeepWritersWaitingBehindADump) {
  watch();
  admin.run("BEGIN; LOCK bloomgate.change_log IN ACCESS SHARE MODE");
  EXPECT_THAT(failure_of<std::runtime_error>([&] { app.run("SELECT bloomgate.empty_log()"); }), HasSubstr("try again"));
  app.run("INSERT INTO products VALUES (1)");
}

// Pruning takes up to three calls to reach a row.
std::uint64_t prune_all(Feed& feed) {
  std::uint64_t deleted = 0;
  for (int call = 0; call < 3; ++call) deleted += feed.prune(0s, kTimeout);
  return deleted;
}

TEST_F(UpkeepTest, PruningGoesOnAfterADataOnlyRestore) {
  Follower follower = follow();
  const std::uint64_t epoch = follower.last.cursor.epoch;
  app.run("INSERT INTO products VALUES (1)");
  server.run(fmt::format("pg_dump --data-only -n bloomgate {0} | psql -X -v ON_ERROR_STOP=1 {0}", url("app")));
  follower.poll();
  EXPECT_NE(follower.last.cursor.epoch, epoch);
  prune_all(follower.feed);
  EXPECT_EQ(app.run("SELECT count(*) FROM bloomgate.change_log WHERE source > 0"), "0");
}

TEST_F(UpkeepTest, WorksForARoleThatIsReadOnlyByDefault) {
  admin.run(fmt::format("ALTER ROLE gateway IN DATABASE {} SET default_transaction_read_only = on", database));
  Follower follower = follow();
  app.run("SELECT bloomgate.empty_log()");
  follower.feed.reseed(kTimeout);
  follower.poll();
  follower.feed.publish({"reload", ""}, kTimeout);
  app.run("INSERT INTO products VALUES (1)");
  EXPECT_EQ(follower.poll(), (Counts{{"1", 1}}));
  EXPECT_EQ(prune_all(follower.feed), 2U);
}

TEST_F(UpkeepTest, WorksWhereAPublicationTakesTheLog) {
  app.run("ALTER TABLE products REPLICA IDENTITY FULL");
  watch();
  admin.run(
      "ALTER TABLE bloomgate.change_log SET LOGGED; ALTER TABLE bloomgate.feed_state SET LOGGED;"
      "CREATE PUBLICATION everything FOR ALL TABLES");
  Feed feed(url());
  feed.reseed(kTimeout);
  app.run("INSERT INTO products VALUES (1)");
  EXPECT_EQ(prune_all(feed), 1U);
}

TEST_F(UpkeepTest, ALockedTableHoldsUpNeitherOtherLookupsNorItsMigration) {
  app.run("CREATE TABLE merged (id int); INSERT INTO merged VALUES (1)");
  LookupPool pool({.connection_string = url(), .connections = 1, .timeout = kTimeout});
  const auto both = std::make_shared<const LookupSpec>(LookupSpec{kProducts, {{"merged", {"id"}}}});
  app.run("BEGIN; LOCK merged");
  auto held_up = ask(pool, both, "1");
  EXPECT_EQ(ask(pool, std::make_shared<const LookupSpec>(LookupSpec{kProducts}), "1").get().status, Status::absent);
  app.run("LOCK products; COMMIT");
  EXPECT_EQ(held_up.get().status, Status::found);
}

class EncodingTest : public DatabaseTest {
 protected:
  EncodingTest() : DatabaseTest(PostgresServer::shared(), "ENCODING WIN1252") {}
};

TEST_F(EncodingTest, AKeyThatUtf8CannotExpressStopsNothing) {
  const Source names{"products", {"name"}};
  Follower follower = follow({names});
  const Cursor start = follower.last.cursor;
  app.run("INSERT INTO products VALUES (1, 'é' || chr(129) || '€'), (2, 'café')");
  EXPECT_EQ(follower.poll(), (Counts{{"é?€", 1}, {"café", 1}}));
  EXPECT_THAT(load_keys(url(), {.sources = {names}}), UnorderedElementsAre("é?€", "café"));
  int replayed = 0;
  follower.feed.replay(
      names, start, follower.last.cursor, [&](auto, int count) { replayed += count; }, kTimeout);
  EXPECT_EQ(replayed, 2);
}

}  // namespace
}  // namespace bloomgate::postgres
