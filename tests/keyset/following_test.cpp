// What readers say as tables change, and as the feed breaks.
#include <fmt/core.h>

#include <array>
#include <future>
#include <random>
#include <thread>

#include "keyset/fence/poller.hpp"
#include "keyset/task_thread.hpp"
#include "replica.hpp"

namespace bloomgate::keyset {
namespace {

using namespace std::string_literals;

TEST(Presence, ReflectsEveryCommitBeforeTheFence) {
  Shop shop;
  Replica replica(shop, products());
  EXPECT_EQ(replica.presence("100"), Presence::maybe);
  for (int id = 101; id < 200; ++id) {
    ASSERT_EQ(replica.presence(std::to_string(id)), Presence::absent);
    shop.run("INSERT INTO products VALUES (" + std::to_string(id) + ")");
    ASSERT_EQ(replica.presence(std::to_string(id)), Presence::maybe);
  }
  EXPECT_EQ(replica.status().keys, 199);
}

TEST(Presence, AnswersBatchesOfCompositeKeysFromAllTables) {
  Shop shop;
  shop.run(
      "CREATE TABLE pages (site int, slug text); CREATE TABLE moved (LIKE pages);"
      "INSERT INTO pages VALUES (1, 'a b'); INSERT INTO moved VALUES (1, 'old')");
  WatchSpec spec = products();
  spec.keys.source = {"pages", {"site", "slug"}};
  spec.keys.extra_keys = {{"moved", {"site", "slug"}}};
  Replica replica(shop, spec);
  shop.run("INSERT INTO moved VALUES (2, E'tab\\there')");
  ASSERT_TRUE(replica.pass_fence());

  const std::vector<std::string> present{"1\0a b"s, "1\0old"s, "2\0tab\there"s};
  std::vector<std::string_view> keys(2000, "1");
  keys.insert(keys.end(), present.begin(), present.end());
  const auto results = replica.ask([&](WatchReader& reader) {
    std::vector<Presence> all(keys.size());
    reader.presence(keys, steady_now(), all);
    return all;
  });
  EXPECT_EQ(std::ranges::count(results, Presence::absent), 2000);
  EXPECT_THAT(std::span(results).last(3), testing::Each(Presence::maybe));
  EXPECT_THAT(replica.status().key_types, testing::ElementsAre(postgres::KeyType::integer, postgres::KeyType::text));
}

TEST(Presence, CountingFilterMatchesTheTableThroughSwapsDuplicatesAndRebuilds) {
  constexpr int kKeys = 30;
  Shop shop(10);
  Replica replica(shop, products(FilterKind::counting));
  const std::jthread rebuilder([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) EXPECT_TRUE(replica.rebuild().passed);
  });
  std::mt19937 random(3);
  for (int step = 0; step < 150; ++step) {
    const std::string a = std::to_string(random() % kKeys);
    const std::string b = std::to_string(random() % kKeys);
    const std::array statements{
        fmt::format("INSERT INTO products VALUES ({}), ({})", a, b),
        fmt::format("DELETE FROM products WHERE id = {}", a),
        fmt::format("DELETE FROM products WHERE ctid = (SELECT min(ctid) FROM products WHERE id = {})", a),
        fmt::format("UPDATE products SET id = {0} + {1} - id WHERE id IN ({0}, {1})", a, b),
    };
    shop.run(statements.at(random() % statements.size()));
    for (const std::string& key : {a, b}) {
      const bool exists = shop.run("SELECT count(*) FROM products WHERE id = " + key) != "0";
      ASSERT_EQ(replica.presence(key), exists ? Presence::maybe : Presence::absent) << step;
    }
  }
}

TEST(Lookups, AskTheTableWithItsPredicate) {
  Shop shop;
  WatchSpec spec = products();
  spec.where = "id <> 2";
  Replica replica(shop, spec);
  const auto promise = std::make_shared<std::promise<std::vector<Lookup>>>();
  replica.ask([&](WatchReader& reader) {
    reader.look_up_all({"1", "2", "101"}, [promise](std::vector<Lookup> all) { promise->set_value(std::move(all)); });
    return true;
  });
  const auto results = promise->get_future().get();
  EXPECT_EQ(results.at(0).result, Lookup::Result::found);
  EXPECT_EQ(results.at(1).result, Lookup::Result::absent);
  EXPECT_EQ(results.at(2).result, Lookup::Result::absent);
}

TEST(Stamps, AreOutdatedOnEveryReplicaByAChangeToTheirKeyAlone) {
  Shop shop;
  Replica first(shop, products());
  Replica second(shop, products());
  const Instant before = steady_now();
  const cache::Stamp stamp = first.stamp();
  shop.run("UPDATE products SET price = 2 WHERE id = 1");
  for (Replica* replica : {&first, &second}) {
    EXPECT_FALSE(replica->is_current(stamp, "1"));
    EXPECT_TRUE(replica->is_current(stamp, "2"));
  }
  EXPECT_TRUE(second.is_current(first.stamp(), "1"));
  EXPECT_TRUE(first.ask([&](WatchReader& w) { return w.changed_since("1", before) && w.touched_since_load("1"); }));
  EXPECT_FALSE(
      first.ask([&](WatchReader& w) { return w.changed_since("2", before - 1h) || w.touched_since_load("2"); }));

  ASSERT_TRUE(first.rebuild().passed);
  EXPECT_TRUE(first.is_current(stamp, "2"));
}

TEST(Stamps, SurviveARestartUnlessTheirKeyChangedOrWasPurged) {
  Shop shop;
  std::optional<Replica> replica(std::in_place, shop, products());
  const cache::Stamp stamp = replica->stamp();
  EXPECT_TRUE(replica->purge("2").everywhere);
  replica.reset();
  shop.run("UPDATE products SET price = 2 WHERE id = 1");

  replica.emplace(shop, products());
  EXPECT_FALSE(replica->is_current(stamp, "1"));
  EXPECT_FALSE(replica->is_current(stamp, "2"));
  EXPECT_TRUE(replica->is_current(stamp, "3"));

  replica->purge(std::nullopt);
  replica.emplace(shop, products());
  EXPECT_FALSE(replica->is_current(stamp, "3"));
  EXPECT_TRUE(replica->is_current(replica->stamp(), "3"));
}

TEST(Changes, FromBeforeAStartMayBeAsRecentAsTheStart) {
  Shop shop;
  shop.install(products());
  const Instant before = steady_now();
  shop.run("UPDATE products SET price = 2 WHERE id = 1");
  Replica replica(shop, products());
  EXPECT_TRUE(replica.ask([&](WatchReader& w) { return w.changed_since("1", before); }));
  EXPECT_FALSE(replica.ask([&](WatchReader& w) { return w.changed_since("1", steady_now()); }));
  EXPECT_FALSE(replica.ask([&](WatchReader& w) { return w.changed_since("2", before); }));
}

TEST(Stamps, OlderThanThePrunedLogAreNotBelievedAfterARestart) {
  Shop shop;
  const cache::Stamp stamp = Replica(shop, products()).stamp();
  shop.run("UPDATE products SET price = 2 WHERE id = 1");
  shop.prune_everything();
  EXPECT_FALSE(Replica(shop, products()).is_current(stamp, "1"));
}

TEST(Stamps, AreOutdatedByAChangeToAnyColumnWhichLeavesTheFilterAlone) {
  Shop shop;
  shop.run("CREATE TABLE rates (rate int)");
  WatchSpec spec = products();
  spec.depends_on = {{.source = {"rates"}}};
  Replica replica(shop, spec);
  for (const char* migration :
       {"ALTER TABLE products ADD new_price int DEFAULT 9", "ALTER TABLE products DROP price",
        "ALTER TABLE products RENAME new_price TO price", "ALTER TABLE rates ADD tax int DEFAULT 1"}) {
    const Instant before = steady_now();
    const cache::Stamp stamp = replica.stamp();
    shop.run(migration);
    EXPECT_FALSE(replica.is_current(stamp, "1")) << migration;
    EXPECT_TRUE(replica.ask([&](WatchReader& w) { return w.changed_since("1", before); })) << migration;
    EXPECT_EQ(replica.presence("500"), Presence::absent) << migration;

    Replica newcomer(shop, spec);
    EXPECT_FALSE(newcomer.is_current(stamp, "1")) << migration;
    EXPECT_TRUE(newcomer.is_current(replica.stamp(), "1")) << migration;
  }
  const cache::Stamp stamp = replica.stamp();
  shop.run("VACUUM (FREEZE, ANALYZE)");
  EXPECT_TRUE(replica.is_current(stamp, "1"));
  EXPECT_EQ(replica.status().builds_passed, 1);
}

TEST(Stamps, FollowDependenciesWhichLeaveTheFilterAlone) {
  Shop shop;
  shop.run("CREATE TABLE prices (product bigint); CREATE TABLE rates (rate int)");
  WatchSpec spec = products();
  spec.depends_on = {{.source = {"prices", {"product"}}}, {.source = {"rates"}}};
  Replica replica(shop, spec);

  const cache::Stamp stamp = replica.stamp();
  shop.run("INSERT INTO prices VALUES (1), (500)");
  EXPECT_FALSE(replica.is_current(stamp, "1"));
  EXPECT_TRUE(replica.is_current(stamp, "2"));
  EXPECT_EQ(replica.presence("500"), Presence::absent);
  shop.run("INSERT INTO rates VALUES (1)");
  EXPECT_FALSE(replica.is_current(stamp, "2"));

  shop.run("ALTER TABLE prices DISABLE TRIGGER ALL");
  EXPECT_FALSE(replica.is_current(replica.stamp(), "2"));
  EXPECT_EQ(replica.presence("500"), Presence::absent);
  EXPECT_THAT(replica.status().setup_fault, HasSubstr("bloomgate install"));
  EXPECT_EQ(replica.status().builds_passed, 1);
}

TEST(Commands, ReachEveryReplica) {
  Shop shop;
  std::array<std::promise<std::string>, 2> heard;
  Replica first(shop, products());
  Replica second(shop, products());

  const cache::Stamp stamp = second.stamp();
  first.purge("1");
  EXPECT_FALSE(second.is_current(stamp, "1"));
  EXPECT_TRUE(second.is_current(stamp, "2"));
  first.registry.purge(nullptr, std::nullopt);
  EXPECT_TRUE(comes_true([&] { return !second.is_current(stamp, "2"); }));

  EXPECT_EQ(first.rebuild().keys_loaded, 100);
  EXPECT_TRUE(comes_true([&] { return second.status().builds_passed == 2; }));

  first.registry.on_broadcast("mode", [&](const std::string& text) { heard[0].set_value(text); });
  second.registry.on_broadcast("mode", [&](const std::string& text) { heard[1].set_value(text); });
  first.registry.broadcast("other", "ignored");
  first.registry.broadcast("mode", "off \t'now'");
  for (auto& each : heard) EXPECT_EQ(each.get_future().get(), "off \t'now'");
  EXPECT_EQ(first.status().builds_passed, 2);
}

TEST(Faults, UnloggedChangesDistrustTheFilterUntilItIsRebuilt) {
  Shop shop;
  Replica replica(shop, products());
  const cache::Stamp stamp = replica.stamp();
  shop.run("TRUNCATE products");
  EXPECT_FALSE(replica.is_current(stamp, "1"));
  replica.await_protection();
  EXPECT_EQ(replica.presence("1"), Presence::absent);

  shop.run("ALTER TABLE products DISABLE TRIGGER ALL; INSERT INTO products VALUES (7)");
  EXPECT_EQ(replica.presence("7"), Presence::unknown);
  EXPECT_TRUE(replica.ask([](WatchReader& reader) { return reader.last_filter_lacks("7"); }));
  EXPECT_EQ(replica.status().state, State::distrusted);
  EXPECT_THAT(replica.status().why_not, HasSubstr("bloomgate install"));
  EXPECT_TRUE(replica.registry.ready());
  shop.install(products());
  replica.await_protection();
  EXPECT_EQ(replica.presence("7"), Presence::maybe);
}

TEST(Faults, AReplicaBehindTheHorizonRebuilds) {
  Shop shop;
  Replica replica(shop, products());
  const cache::Stamp stamp = replica.stamp();
  // What a replica that was cut off finds: the change is gone, and the horizon is past its cursor.
  shop.run(
      "INSERT INTO products VALUES (500); SET bloomgate.pruning = on; DELETE FROM bloomgate.change_log;"
      "UPDATE bloomgate.feed_state SET horizon = bloomgate.clock(pg_current_snapshot()) + 1");
  EXPECT_NE(replica.presence("500"), Presence::absent);
  EXPECT_FALSE(replica.is_current(stamp, "500"));
  replica.await_protection();
  EXPECT_EQ(replica.presence("500"), Presence::maybe);
}

TEST(Faults, ABulkChangeLeavesTheFilterTrustedAndOtherKeysCurrent) {
  Shop shop(100'000);
  Replica replica(shop, products(FilterKind::counting));
  const cache::Stamp stamp = replica.stamp();
  shop.run("UPDATE products SET price = 2, id = CASE id WHEN 1 THEN -1 ELSE id END WHERE id <= 50000");
  EXPECT_EQ(replica.presence("-1"), Presence::maybe);
  EXPECT_EQ(replica.presence("1"), Presence::absent);
  EXPECT_FALSE(replica.is_current(stamp, "50000"));
  const int kept = replica.ask([&](WatchReader& reader) {
    int current = 0;
    for (int id = 50'001; id <= 51'000; ++id) current += reader.is_current(stamp, std::to_string(id)) ? 1 : 0;
    return current;
  });
  EXPECT_GE(kept, 980);
}

TEST(Faults, AChangeTooLargeForAPollIsCaughtUpWithFromTheLog) {
  Shop shop(100'000);
  Replica replica(shop, products(FilterKind::counting));
  const cache::Stamp stamp = replica.stamp();
  shop.run(fmt::format(
      "UPDATE products SET id = -id WHERE id <= 11000; INSERT INTO bloomgate.change_log SELECT pg_current_xact_id(), "
      "id, 0, '(20000)' FROM bloomgate.table_id('products'::regclass) id, generate_series(1, {})",
      postgres::Feed::kMaxChangesPerPoll));
  EXPECT_NE(replica.presence("-11000"), Presence::absent);
  EXPECT_FALSE(replica.is_current(stamp, "1"));
  replica.await_protection();
  EXPECT_EQ(replica.presence("-11000"), Presence::maybe);
  EXPECT_EQ(replica.presence("11000"), Presence::absent);
  EXPECT_EQ(replica.status().builds_passed, 1);
}

TEST(Faults, ACrashStartsANewEpochAndAPurgeMeanwhileIsReported) {
  test::PostgresServer server;
  Shop shop(100, server);
  Replica replica(shop, products());
  const cache::Stamp stamp = replica.stamp();

  server.crash();
  EXPECT_FALSE(replica.pass_fence());
  EXPECT_THAT(replica.status().why_not, HasSubstr("the change feed is down"));
  EXPECT_EQ(replica.status().setup_fault, "");
  EXPECT_NE(replica.purge("2").failure, "");
  EXPECT_FALSE(replica.rebuild().passed);
  Replica newcomer(shop.options(), products());
  EXPECT_TRUE(comes_true([&] { return newcomer.registry.feed_status().failed_polls > 1; }));
  EXPECT_FALSE(newcomer.registry.ready());

  server.start();
  test::SqlSession(shop.url()).run("INSERT INTO products VALUES (500)");
  for (Replica* each : {&replica, &newcomer}) {
    each->await_protection();
    EXPECT_EQ(each->presence("500"), Presence::maybe);
    EXPECT_FALSE(each->is_current(stamp, "1"));
  }
  EXPECT_TRUE(comes_true([&] { return replica.is_current(newcomer.stamp(), "1"); }));
}

TEST(Faults, ThePollerOutlivesAnyExceptionAndMissesNothing) {
  Shop shop;
  shop.install(products());
  const auto watch = std::make_shared<Watch>(products(), std::make_shared<KeySet>(products().keys), nullptr);
  std::atomic<int> attachments = 0;
  const auto attach = [&](const Attachment&) {
    if (++attachments == 1) throw std::bad_alloc();
  };
  Poller poller(shop.options(), {attach, [](const Command&) { throw std::logic_error("halfway"); }}, [] {});
  poller.follow({watch});
  poller.after_poll([](Follower&) {}, 20s);
  EXPECT_EQ(attachments, 2);

  postgres::Feed(shop.url()).publish(Command{Command::Kind::rebuild, 1, Command::kEverything}.encode(), 20s);
  poller.after_poll([](Follower&) {}, 20s);
  EXPECT_EQ(poller.status().failed_polls, 2U);
  EXPECT_EQ(attachments, 3) << "the retained log is read again";
}

TEST(Faults, ATaskThatThrowsLeavesItsThreadRunning) {
  std::promise<void> ran;
  TaskThread thread("test");
  thread.post([] { throw std::bad_alloc(); });
  thread.post([&] { ran.set_value(); });
  EXPECT_EQ(ran.get_future().wait_for(20s), std::future_status::ready);
}

TEST(Fences, FailWaitersWhenAPollIsLate) {
  Shop shop;
  shop.install(products());
  RegistryOptions options = shop.options();
  options.fence_timeout = 200ms;
  Replica replica(options, products());
  replica.await_protection();

  test::SqlSession blocker(shop.url());
  blocker.run("BEGIN; LOCK TABLE bloomgate.change_log");
  shop.run("SELECT pg_current_xact_id()");
  EXPECT_FALSE(replica.pass_fence());
  blocker.run("ROLLBACK");
  EXPECT_TRUE(comes_true([&] { return replica.pass_fence(); }));
}

TEST(Fences, WaitLongerForAPollThatIsReadingABulkChange) {
  Shop shop(5000);
  shop.install(products());
  shop.run(R"(ALTER FUNCTION bloomgate.report RENAME TO real_report;
    CREATE FUNCTION bloomgate.report(pg_snapshot, bloomgate.watched_source[], integer)
    RETURNS SETOF bloomgate.change_log LANGUAGE sql AS
    'SELECT pg_advisory_xact_lock_shared(1); SELECT * FROM bloomgate.real_report($1, $2, $3)')");
  Poller poller(shop.options(), {[](const Attachment&) {}, [](const Command&) {}}, [] {});
  poller.follow({std::make_shared<Watch>(products(), std::make_shared<KeySet>(products().keys), nullptr)});
  poller.after_poll([](Follower&) {}, 20s);
  const PollBoard& board = *poller.board();
  EXPECT_EQ(board.extension(), Instant::min());

  const Instant before = steady_now();
  shop.run("UPDATE products SET price = 2; SELECT pg_advisory_lock(1)");
  EXPECT_TRUE(comes_true([&] { return board.extension() >= before + 1s; }));
  shop.run("SELECT pg_advisory_unlock(1)");
  EXPECT_TRUE(comes_true([&] { return board.extension() == Instant::min(); }));
}

TEST(Fences, ShareTheirPollsAndKeepToTheBudget) {
  struct Waiter final : Fence::Waiter {
    void on_fence(bool is_proven) override { proven += is_proven ? 1 : 0; }
    std::atomic<int> proven = 0;
  } waiter;
  Shop shop;
  shop.install(products());
  RegistryOptions options = shop.options();
  options.polls_per_second = 100;
  Replica replica(options, products());
  replica.await_protection();

  const Instant began = steady_now();
  const std::uint64_t polls_before = replica.registry.feed_status().polls;
  for (int round = 0; round < 40; ++round) {
    replica.with_fence([&](Fence& fence) {
      for (int i = 0; i < 250; ++i) fence.wait(waiter, steady_now());
    });
    ASSERT_TRUE(replica.pass_fence());
  }
  const auto polls = static_cast<double>(replica.registry.feed_status().polls - polls_before);
  EXPECT_EQ(waiter.proven, 10'000);
  EXPECT_LE(polls, 100 * to_seconds(steady_now() - began) + 18);

  replica.with_fence([](Fence& fence) {
    EXPECT_TRUE(fence.is_recent(steady_now(), 1min));
    EXPECT_FALSE(fence.is_recent(steady_now() + 2min, 1min));
    EXPECT_FALSE(fence.is_recent(steady_now(), 0s));
  });
  replica.registry.stop();
  EXPECT_FALSE(replica.pass_fence());
}

}  // namespace
}  // namespace bloomgate::keyset
