#include <fmt/core.h>

#include <random>

#include "database_test.hpp"

namespace bloomgate::postgres {
namespace {

using FeedTest = DatabaseTest;

TEST_F(FeedTest, GivesNetCounts) {
  Follower follower = follow();
  app.run("INSERT INTO products VALUES (1), (-2)");
  EXPECT_EQ(follower.poll(), (Counts{{"1", 1}, {"-2", 1}}));
  app.run("UPDATE products SET name = 'new' WHERE id = 1; UPDATE products SET id = 3 WHERE id = -2");
  EXPECT_EQ(follower.poll(), (Counts{{"1", 0}, {"-2", -1}, {"3", 1}}));
  app.run("DELETE FROM products WHERE id = 3");
  EXPECT_EQ(follower.poll(), (Counts{{"3", -1}}));
  EXPECT_THAT(follower.state().key_types, ElementsAre(KeyType::integer));
}

TEST_F(FeedTest, SaysWhenNothingMovedUnlessAskedSomethingNew) {
  Follower follower = follow();
  const Cursor before = follower.last.cursor;
  app.run("INSERT INTO products VALUES (1)");
  // Autovacuum may commit at any moment.
  bool moved = true;
  for (int i = 0; i < 20 && moved; ++i) {
    follower.poll();
    moved = follower.feed.poll(follower.last.cursor, follower.sources, kTimeout).moved;
  }
  EXPECT_FALSE(moved);
  EXPECT_GT(follower.last.cursor.clock, before.clock);
  EXPECT_EQ(follower.feed.poll(before, follower.sources, kTimeout).changes.at(0).changes.size(), 1U);
  EXPECT_TRUE(follower.feed.poll(follower.last.cursor, {}, kTimeout).moved);
}

TEST_F(FeedTest, DeliversEachChangeOnceWhateverTheOrderOfCommits) {
  Follower follower = follow();
  const Cursor start = follower.last.cursor;
  std::vector<std::unique_ptr<SqlSession>> writers(4);
  for (auto& writer : writers) (writer = std::make_unique<SqlSession>(url("app")))->run("BEGIN");
  std::vector<Counts> pending(writers.size());
  Counts committed;
  Counts delivered;
  std::mt19937 random(7);
  for (int step = 0; step < 600; ++step) {
    const std::size_t who = random() % writers.size();
    const std::string insert = "INSERT INTO products VALUES (" + std::to_string(step) + ");";
    const auto action = random() % 8;
    if (action < 4) {
      writers[who]->run(action == 0 ? "SAVEPOINT s;" + insert + "RELEASE s" : insert);
      pending[who][std::to_string(step)] = 1;
    } else if (action == 4) {
      writers[who]->run("SAVEPOINT s;" + insert + "ROLLBACK TO s");
    } else {
      writers[who]->run(action == 5 ? "ROLLBACK; BEGIN" : "COMMIT; BEGIN");
      if (action != 5) committed.merge(pending[who]);
      pending[who].clear();
    }
    const std::uint64_t clock = follower.last.cursor.clock;
    for (const auto& [key, count] : follower.poll()) delivered[key] += count;
    ASSERT_EQ(delivered, committed) << "step " << step;
    ASSERT_GE(follower.last.cursor.clock, clock);
  }

  const Cursor end = follower.last.cursor;
  for (auto& writer : writers) writer->run("COMMIT");
  Counts replayed;
  follower.feed.replay(
      kProducts, start, end, [&](auto key, int count) { replayed[std::string(key)] += count; }, kTimeout);
  EXPECT_EQ(replayed, committed);
  EXPECT_EQ(admin.run("SELECT bloomgate.clock('" + end.snapshot + "')"), std::to_string(end.clock));
}

TEST_F(FeedTest, PollsThatOverlapDeliverEachChangeOnce) {
  Follower follower = follow();
  const auto send_ahead = [&] {
    follower.feed.send_ahead(kTimeout);
    ASSERT_TRUE(follower.feed.await_answer(kTimeout));
  };
  SqlSession slow(url("app"));
  slow.run("BEGIN; INSERT INTO products VALUES (1)");
  app.run("INSERT INTO products VALUES (2)");
  send_ahead();
  slow.run("COMMIT");
  app.run("INSERT INTO products VALUES (3)");
  send_ahead();
  send_ahead();
  ASSERT_EQ(follower.feed.polls_ahead(), 3U);
  Counts delivered;
  do {
    for (const auto& [key, count] : follower.poll()) delivered[key] += count;
  } while (follower.feed.polls_ahead() > 0);
  EXPECT_EQ(delivered, (Counts{{"1", 1}, {"2", 1}, {"3", 1}}));

  const std::uint64_t fingerprint = follower.state().fingerprint;
  app.run("TRUNCATE products");
  send_ahead();
  send_ahead();
  EXPECT_NE(follower.state().fingerprint, fingerprint);
  EXPECT_EQ(follower.feed.polls_ahead(), 0U);
}

TEST_F(FeedTest, WritesAndUnrelatedMigrationsLeadToNoWalkOfTheCatalog) {
  Follower follower = follow();
  // Autovacuum may have the poll planned again now and then.
  int walks = 0;
  for (int n = 0; n < 20; ++n) {
    app.run(fmt::format("INSERT INTO products VALUES ({0}); CREATE TABLE other{0} ()", n));
    const Poll poll = follower.feed.poll(follower.last.cursor, follower.sources, kTimeout);
    ASSERT_EQ(poll.changes.at(0).changes.size(), 1U);
    follower.last.cursor = poll.cursor;
    walks += poll.states.empty() ? 0 : 1;
  }
  EXPECT_LE(walks, 3);
}

TEST_F(FeedTest, PollsInQuickSuccessionMissNoAlteration) {
  Follower follower = follow();
  for (int round = 0; round < 10; ++round) {
    for (int poll = 0; poll < 3; ++poll) follower.poll();
    const SourceState before = follower.state();
    app.run(round % 2 == 0 ? "TRUNCATE products" : fmt::format("ALTER TABLE products ADD extra{} int", round));
    const SourceState after = follower.state();
    EXPECT_TRUE(after.fingerprint != before.fingerprint || after.layout != before.layout) << round;
  }
}

TEST_F(FeedTest, TheCursorKeepsUpWithUnwatchedCommitsUnlessItMayLag) {
  Follower follower = follow();
  follower.feed.let_cursor_lag(false);
  for (int round = 0; round < 5; ++round) {
    const std::uint64_t before = follower.last.cursor.clock;
    app.run("SELECT pg_current_xact_id()");
    follower.poll();
    EXPECT_GT(follower.last.cursor.clock, before);
  }
}

TEST_F(FeedTest, ALockedTableHoldsUpNoPoll) {
  Follower follower = follow();
  app.run("INSERT INTO products VALUES (1)");
  app.run("BEGIN; LOCK products");
  EXPECT_EQ(follower.poll(), (Counts{{"1", 1}}));
  EXPECT_EQ(Follower(url(), {kProducts}).state().problem, "");
}

TEST_F(FeedTest, GivesTheSameKeysAsTheLoaderForAnyText) {
  app.run("CREATE TABLE tags (owner uuid, tag text)");
  const std::vector<Source> sources{{"tags", {"tag"}}, {"tags", {"owner", "tag"}}, {"tags", {}}};
  Follower follower = follow(sources);
  const Cursor start = follower.last.cursor;
  const std::string owner = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";
  Counts single;
  Counts composite;
  for (const std::string tag : {"", "\\N", "a\tb\nc\r\\t\\", "(,)(\")", "\b\f\v'\"", "żółć 🌸", "\\.", "\ns\t1"}) {
    app.run("INSERT INTO tags VALUES ('A0EEBC999C0B4EF8BB6D6BB9BD380A11', $q$" + tag + "$q$)");
    single[tag] = composite[(owner + kKeySeparator).append(tag)] = 1;
  }
  app.run("INSERT INTO tags VALUES (NULL, NULL)");
  EXPECT_EQ(follower.poll(), single);
  EXPECT_EQ(follower.counts(1), composite);
  EXPECT_EQ(follower.counts(2), (Counts{{"", 0}}));

  for (const std::size_t i : {0, 1}) {
    Counts loaded;
    Counts replayed;
    for (const auto& key : load_keys(url(), {.sources = {sources[i]}})) ++loaded[key];
    follower.feed.replay(
        sources[i], start, follower.last.cursor, [&](auto key, int) { ++replayed[std::string(key)]; }, kTimeout);
    EXPECT_EQ(loaded, follower.counts(i));
    EXPECT_EQ(replayed, loaded);
  }
}

TEST_F(FeedTest, OneSourcesOverflowLeavesTheOthersAlone) {
  app.run("CREATE TABLE brands (id int)");
  Follower follower = follow({kProducts, {"brands", {"id"}}, {"products", {}}});
  // As the trigger would, but quickly.
  const auto log_rows = [&](std::size_t rows) {
    app.run(
        fmt::format("INSERT INTO bloomgate.change_log SELECT pg_current_xact_id(), id, 1, '(1)' "
                    "FROM bloomgate.table_id('products'::regclass) id, generate_series(1, {})",
                    rows));
  };
  SqlSession late(url("app"));
  late.run("BEGIN; INSERT INTO brands VALUES (4)");
  app.run("SELECT pg_current_xact_id()");
  follower.poll();
  log_rows(Feed::kMaxChangesPerPoll + 1);
  app.run("INSERT INTO brands VALUES (5)");
  late.run("COMMIT");
  EXPECT_THAT(follower.poll(), IsEmpty());
  EXPECT_TRUE(follower.last.changes[0].overflowed);
  EXPECT_EQ(follower.counts(1), (Counts{{"4", 1}, {"5", 1}}));
  EXPECT_EQ(follower.counts(2), (Counts{{"", 0}}));
  log_rows(Feed::kMaxChangesPerPoll);
  EXPECT_EQ(follower.poll(), (Counts{{"1", Feed::kMaxChangesPerPoll}}));
}

TEST_F(FeedTest, GetsPastABatchThatIsTooSlowToRead) {
  Follower follower = follow();
  app.run(R"(ALTER FUNCTION bloomgate.changes RENAME TO real_changes;
    CREATE FUNCTION bloomgate.changes(since pg_snapshot, until pg_snapshot) RETURNS SETOF bloomgate.change_log
    LANGUAGE sql AS 'SELECT c.* FROM bloomgate.real_changes(since, until) c WHERE pg_sleep(3 * delta) IS NOT NULL';
    INSERT INTO products VALUES (1))");
  Poll poll;
  for (int tries = 0; tries < 10 && !poll.moved; ++tries) {
    failure_of<Outage>([&] { poll = follower.feed.poll(follower.last.cursor, follower.sources, 400ms); });
  }
  EXPECT_TRUE(poll.changes.at(0).overflowed);
}

TEST_F(FeedTest, MessagesReachEveryReplicaAndLaterOnes) {
  Follower one = follow();
  Follower other(url(), {kProducts});
  const Message purge{"purge it", "a\0b\n\t%41\\ \xff"s};
  one.feed.publish(purge, kTimeout);
  one.feed.publish({"reload", ""}, kTimeout);
  other.poll();
  EXPECT_THAT(other.last.messages, ElementsAre(purge, Message{"reload", ""}));
  Follower late(url(), {kProducts});
  EXPECT_THAT(late.last.messages, IsEmpty());
  EXPECT_EQ(late.feed.retained_messages(late.last.cursor, kTimeout), other.last.messages);
}

TEST_F(FeedTest, PruningRaisesTheHorizonPastWhatItDeletes) {
  Follower follower = follow();
  const Cursor behind = follower.last.cursor;
  SqlSession slow(url("app"));
  slow.run("BEGIN; INSERT INTO products VALUES (1)");
  app.run("INSERT INTO products VALUES (2)");
  follower.feed.publish({"purge", ""}, kTimeout);
  EXPECT_EQ(follower.feed.prune(0s, kTimeout), 0U);
  slow.run("COMMIT");
  EXPECT_EQ(follower.feed.prune(1h, kTimeout), 0U);
  follower.poll();
  EXPECT_EQ(follower.feed.prune(0s, kTimeout), 2U);

  Counts retained;
  const LogState log = follower.feed.replay(
      kProducts, {}, follower.last.cursor, [&](auto key, int count) { retained[std::string(key)] += count; }, kTimeout);
  EXPECT_EQ(retained, (Counts{{"1", 1}}));
  EXPECT_EQ(log.epoch, behind.epoch);
  EXPECT_GT(log.horizon, behind.clock);
  EXPECT_LE(log.horizon, follower.last.cursor.clock);
  EXPECT_EQ(app.run("SELECT bloomgate.prune('0')"), "1");
  EXPECT_GT(follower.feed.log_size(kTimeout).bytes, 0U);
}

TEST_F(FeedTest, TheFingerprintChangesWhenRowsMayChangeUnlogged) {
  Follower follower = follow();
  for (const std::string sql : {
           "TRUNCATE products",
           "ALTER TABLE products ALTER id TYPE int USING id + 1",
           "ALTER TABLE products RENAME id TO sku; ALTER TABLE products RENAME sku TO id",
           "ALTER TABLE products DISABLE TRIGGER USER",
           "ALTER TABLE products ENABLE TRIGGER USER",
           "CREATE TABLE children () INHERITS (products)",
           "ALTER TABLE children NO INHERIT products",
           "CREATE TABLE next (id int); ALTER TABLE products RENAME TO old; ALTER TABLE next RENAME TO products",
           "DROP TABLE products; CREATE TABLE products (id text)",
       }) {
    const std::uint64_t before = follower.state().fingerprint;
    app.run(sql);
    EXPECT_NE(follower.state().fingerprint, before) << sql;
    watch();
    EXPECT_EQ(follower.state().problem, "") << sql;
    EXPECT_NE(follower.state().fingerprint, before) << sql;
  }
  EXPECT_THAT(follower.state().key_types, ElementsAre(KeyType::text));
  app.run("INSERT INTO old VALUES (1); INSERT INTO children VALUES (1)");
  EXPECT_THAT(follower.poll(), IsEmpty());
}

TEST_F(FeedTest, TheFingerprintOutlastsUpkeep) {
  Follower follower = follow();
  const std::uint64_t before = follower.state().fingerprint;
  for (const char* sql : {"INSERT INTO products VALUES (1)", "VACUUM (FREEZE, ANALYZE)",
                          "CREATE INDEX ON products (name)", "GRANT SELECT ON products TO stranger"}) {
    admin.run(sql);
    EXPECT_EQ(follower.state().fingerprint, before) << sql;
  }
  EXPECT_EQ(Follower(url(), {{"public.PRODUCTS", {"ID"}}}).state().fingerprint, before);
}

TEST_F(FeedTest, FollowsPartitionsThatComeLater) {
  app.run(
      "CREATE TABLE events (id int) PARTITION BY RANGE (id);"
      "CREATE TABLE low PARTITION OF events FOR VALUES FROM (0) TO (10)");
  const std::vector<Source> events{{"events", {"id"}}};
  watch(events, "postgres");
  Follower follower(url(), events);
  const std::uint64_t before = follower.state().fingerprint;
  app.run("CREATE TABLE high (id int); ALTER TABLE events ATTACH PARTITION high FOR VALUES FROM (10) TO (20)");
  EXPECT_EQ(follower.state().problem, "");
  EXPECT_NE(follower.state().fingerprint, before);
  app.run("INSERT INTO low VALUES (1); UPDATE events SET id = 11");
  EXPECT_EQ(follower.poll(), (Counts{{"1", 0}, {"11", 1}}));
  app.run("ALTER TABLE high DISABLE TRIGGER USER");
  EXPECT_THAT(follower.state().problem, HasSubstr("trigger on high"));
}

TEST_F(FeedTest, ABrokenSourceIsItsOwnProblem) {
  app.run("CREATE SCHEMA closed; CREATE TABLE closed.t (id int)");
  watch();
  Follower follower(url(), {kProducts,
                            {"later", {"id"}},
                            {"products", {"sku"}},
                            {"products", {"name"}},
                            {"closed.t", {"id"}},
                            {"a.b.c", {"id"}}});
  EXPECT_THAT(follower.state(1).problem, HasSubstr("does not exist"));
  EXPECT_THAT(follower.state(2).problem, HasSubstr("no column sku"));
  EXPECT_THAT(follower.state(3).problem, HasSubstr("bloomgate install"));
  EXPECT_THAT(follower.state(4).problem, HasSubstr("GRANT USAGE ON SCHEMA closed TO gateway"));
  EXPECT_THAT(follower.state(5).problem, HasSubstr("not a table's name"));
  app.run("CREATE TABLE later (id int); INSERT INTO products VALUES (1)");
  watch({{"later", {"id"}}});
  EXPECT_EQ(follower.poll(), (Counts{{"1", 1}}));
  EXPECT_EQ(follower.state(1).problem, "");
}

TEST_F(FeedTest, ATruncatedLogEndsTheEpoch) {
  Follower follower = follow();
  const std::uint64_t epoch = follower.last.cursor.epoch;
  follower.feed.reseed(kTimeout);
  follower.poll();
  EXPECT_EQ(follower.last.cursor.epoch, epoch);
  app.run("TRUNCATE bloomgate.change_log");
  follower.poll();
  EXPECT_EQ(follower.last.cursor.epoch, 0U);
  follower.feed.reseed(kTimeout);
  follower.poll();
  EXPECT_THAT(follower.last.cursor.epoch, testing::Not(testing::AnyOf(0U, epoch)));
}

TEST_F(FeedTest, ANewEpochDropsRestoredRowsFromTheFuture) {
  Follower follower = follow();
  app.run(
      "INSERT INTO bloomgate.change_log SELECT '999999999', n, -1, 'x' FROM generate_series(0, 3) n;"
      "DELETE FROM bloomgate.feed_state");
  follower.feed.reseed(kTimeout);
  EXPECT_EQ(app.run("SELECT count(*) FROM bloomgate.change_log WHERE source >= 0"), "0");
}

TEST_F(FeedTest, NamesTheMendForAFeedThatCannotBeUsed) {
  EXPECT_THAT(failure_of([&] { Follower(url(), {kProducts}); }), HasSubstr("run \"bloomgate install\""));
  Follower follower = follow();
  EXPECT_THAT(failure_of([&] { Follower(url("stranger"), {kProducts}); }), HasSubstr("grant_reader('stranger')"));
  app.run("CREATE OR REPLACE FUNCTION bloomgate.feed_format() RETURNS int LANGUAGE sql AS 'SELECT 3'");
  EXPECT_THAT(failure_of([&] { follower.poll(); }), HasSubstr("has format 3"));
  EXPECT_THAT(failure_of([&] { watch(); }), HasSubstr("has format 3"));
  EXPECT_TRUE(uninstall(url("app")));
  EXPECT_THAT(failure_of([&] { follower.poll(); }), HasSubstr("not installed"));
  watch();
  EXPECT_EQ(follower.state().problem, "");
}

}  // namespace
}  // namespace bloomgate::postgres
