// How filters are loaded, verified, rebuilt and shared.
#include <atomic>
#include <ctime>
#include <future>

#include "keyset/build/nightly.hpp"
#include "replica.hpp"

namespace bloomgate::keyset {
namespace {

std::atomic<Duration> clock_shift{0s};

// Options whose wall clock a test can move, starting from the real time.
RegistryOptions with_movable_clock(const Shop& shop) {
  clock_shift = 0s;
  RegistryOptions options = shop.options();
  options.wall_clock = [] { return wall_now() + clock_shift.load(); };
  return options;
}

WatchSpec without_feed(const std::string& table, Duration bound = 1h) {
  WatchSpec spec = products();
  spec.keys.source.table = table;
  spec.keys.has_feed = false;
  spec.keys.max_age_without_feed = bound;
  return spec;
}

// A view of the products whose rows differ in the statement that streams them, once `sabotage` has a row.
WatchSpec sabotaged_view(Shop& shop, const std::string& id_in_stream) {
  shop.run(
      "CREATE TABLE sabotage (); CREATE VIEW listed AS SELECT CASE WHEN current_query() ILIKE 'COPY%' AND "
      "EXISTS (SELECT FROM sabotage) THEN " +
      id_in_stream + " ELSE id END AS id FROM products");
  return without_feed("listed");
}

TEST(Verifying, TheCountCatchesAMissingRowAndTheOldFilterServesOn) {
  Shop shop(5000);
  Replica replica(shop, sabotaged_view(shop, "nullif(id, 77)"));
  shop.run("INSERT INTO sabotage DEFAULT VALUES");
  const Verification report = replica.rebuild();
  EXPECT_FALSE(report.passed);
  EXPECT_EQ(report.failure, "4999 keys were loaded, but count(*) gives 5000");
  EXPECT_EQ(replica.status().state, State::protecting);
  EXPECT_EQ(replica.presence("77"), Presence::maybe);
  EXPECT_EQ(replica.presence("5001"), Presence::absent);
}

TEST(Verifying, TheSampleCatchesWrongKeysAndTheFilterIsNeverUsed) {
  Shop shop(5000);
  const WatchSpec spec = sabotaged_view(shop, "-id");
  shop.run("INSERT INTO sabotage DEFAULT VALUES");
  Replica replica(shop.options(), spec);
  ASSERT_TRUE(comes_true([&] { return replica.status().builds_failed > 0; }));
  const Verification report = *replica.status().last_verification;
  EXPECT_EQ(report.keys_loaded, report.rows_counted);
  EXPECT_EQ(report.samples_missing, 1000);
  EXPECT_EQ(replica.presence("1"), Presence::unknown);
  EXPECT_FALSE(replica.registry.ready());

  shop.run("DELETE FROM sabotage");
  replica.await_protection();
  EXPECT_EQ(replica.ask([](WatchReader& reader) { return reader.sample_keys().size(); }), 16);
}

TEST(Loading, CutHalfwayIsNeverUsedAndIsTriedAgain) {
  Shop shop(200'000);
  const WatchSpec spec =
      sabotaged_view(shop, "CASE WHEN id = 100000 THEN length(pg_advisory_lock_shared(1)::text) + id ELSE id END");
  shop.run("INSERT INTO sabotage DEFAULT VALUES; SELECT pg_advisory_lock(1)");
  Replica replica(shop.options(), spec);
  ASSERT_TRUE(comes_true([&] { return replica.status().load.value_or(LoadProgress{}).keys_loaded > 0; }));
  EXPECT_EQ(replica.status().load->keys_expected, 200'000);

  shop.wait_until(
      "SELECT bool_or(pg_terminate_backend(pid)) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted");
  ASSERT_TRUE(comes_true([&] { return replica.status().builds_failed > 0; }));
  EXPECT_EQ(replica.presence("200000"), Presence::unknown);
  shop.run("SELECT pg_advisory_unlock(1)");
  replica.await_protection();
  EXPECT_EQ(replica.presence("200000"), Presence::maybe);
}

TEST(Loading, NamesAFaultInTheSetUpAndRecoversOnceItIsMended) {
  Shop shop;
  Replica replica(shop.options(), products());
  ASSERT_TRUE(comes_true([&] { return !replica.status().setup_fault.empty(); }));
  EXPECT_THAT(replica.status().setup_fault, HasSubstr("bloomgate install"));
  shop.install(products());
  replica.await_protection();
  EXPECT_EQ(replica.status().setup_fault, "");

  WatchSpec misspelt = products();
  misspelt.keys.source.table = "prodcuts";
  for (const WatchSpec& spec : {misspelt, without_feed("prodcuts")}) {
    const auto watch = replica.registry.watch(spec);
    ASSERT_TRUE(comes_true([&] { return !replica.registry.status(*watch).setup_fault.empty(); }));
    EXPECT_THAT(replica.registry.status(*watch).setup_fault, HasSubstr("prodcuts"));
    EXPECT_EQ(replica.presence("101"), Presence::absent);
  }
  EXPECT_TRUE(replica.registry.ready());
}

TEST(Watches, ShareAFilterUntilTheLastIsDropped) {
  Shop shop;
  shop.install(products());
  Registry registry(shop.options(), std::nullopt);
  auto first = registry.watch(products());
  ASSERT_TRUE(comes_true([&] { return registry.ready(); }));

  WatchSpec narrower = products();
  narrower.where = "price > 0";
  auto second = registry.watch(narrower);
  first.reset();
  EXPECT_EQ(registry.status(*second).keys, 100);
  second.reset();
  EXPECT_FALSE(registry.feed_status().in_use);

  shop.run("INSERT INTO products VALUES (500)");
  const auto third = registry.watch(products());
  ASSERT_TRUE(comes_true([&] { return registry.ready(); }));
  EXPECT_EQ(registry.status(*third).keys, 101);
}

bool rebuilds_for(Replica& replica, const std::string& reason) {
  return comes_true([&] { return replica.status().last_verification->reason == reason; });
}

TEST(Rebuilding, FollowsGrowthAndManyDeletes) {
  Shop shop;
  Replica replica(shop, products());
  shop.run("INSERT INTO products SELECT generate_series(101, 20000)");
  ASSERT_TRUE(rebuilds_for(replica, "growth"));
  const WatchStatus grown = replica.status();
  EXPECT_GT(grown.capacity, 20'000);
  EXPECT_LT(grown.estimated_false_positive_rate, grown.target_false_positive_rate);

  shop.run("DELETE FROM products WHERE id <= 8000");
  ASSERT_TRUE(rebuilds_for(replica, "deletes"));
  EXPECT_EQ(replica.presence("1"), Presence::absent);
}

TEST(WithoutAFeed, AFilterIsReplacedInTimeAndProvesNothingPastItsBound) {
  Shop shop;
  Replica replica(shop, without_feed("products", 1s));
  shop.run("INSERT INTO products VALUES (500)");
  EXPECT_TRUE(comes_true([&] { return replica.presence("500") == Presence::maybe; }));
  EXPECT_EQ(replica.ask([](WatchReader& reader) { return reader.presence("501", steady_now() + 1s); }),
            Presence::unknown);
  EXPECT_FALSE(replica.registry.feed_status().in_use);

  const cache::Stamp stamp = replica.stamp();
  EXPECT_TRUE(replica.is_current(stamp, "1"));
  EXPECT_FALSE(replica.purge("1").everywhere);
  EXPECT_FALSE(replica.is_current(stamp, "1"));
  EXPECT_TRUE(replica.is_current(replica.stamp(), "1"));
}

WallTime utc(const char* text) {
  std::tm parts{};
  strptime(text, "%F %R", &parts);
  return std::chrono::system_clock::from_time_t(timegm(&parts));
}

TEST(Nightly, ComesOnceADayAcrossDaylightSavingChanges) {
  setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3", 1);
  tzset();
  EXPECT_EQ(next_nightly(utc("2026-03-28 01:59"), 3h), utc("2026-03-28 02:00"));
  EXPECT_EQ(next_nightly(utc("2026-03-28 02:00"), 3h), utc("2026-03-29 01:00"));
  EXPECT_EQ(next_nightly(utc("2026-10-24 01:00"), 3h), utc("2026-10-25 02:00"));
  // 02:30 is skipped in March, and comes twice in October.
  EXPECT_EQ(next_nightly(utc("2026-03-28 12:00"), 150min), utc("2026-03-29 01:30"));
  EXPECT_EQ(next_nightly(utc("2026-10-24 12:00"), 150min), utc("2026-10-25 00:30"));
  EXPECT_EQ(next_nightly(utc("2026-10-25 00:30"), 150min), utc("2026-10-26 01:30"));
  unsetenv("TZ");
  tzset();
}

TEST(Nightly, OneReplicaScansForAll) {
  const test::RedisServer redis;
  Shop shop;
  shop.install(products());
  const RegistryOptions options = with_movable_clock(shop);
  Replica first(options, products(), redis.options());
  Replica second(options, products(), redis.options());
  first.await_protection();
  second.await_protection();
  const WallTime tonight = *first.status().next_rebuild;
  EXPECT_NE(tonight, second.status().next_rebuild);
  shop.run("DELETE FROM products WHERE id = 1");

  clock_shift = tonight + options.rebuild_spread - wall_now();
  ASSERT_TRUE(rebuilds_for(first, "nightly") && rebuilds_for(second, "nightly"));
  EXPECT_NE(first.status().last_verification->from_shared, second.status().last_verification->from_shared);
  EXPECT_EQ(first.presence("1"), Presence::absent);
  EXPECT_EQ(second.presence("1"), Presence::absent);
  EXPECT_GT(first.status().next_rebuild, tonight + 22h);
}

class Sharing : public testing::Test {
 protected:
  void share(FilterKind kind = FilterKind::plain) {
    spec = products(kind);
    EXPECT_FALSE(starts_from_shared_filter());
  }

  bool starts_from_shared_filter() {
    replica.emplace(shop, spec, redis.options());
    const bool from_shared = replica->status().last_verification->from_shared;
    EXPECT_EQ(replica->status().keys, std::stoull(shop.run("SELECT count(*) FROM products")));
    return from_shared;
  }

  std::string name_in_redis(const std::string& ending) const { return redis.cli("KEYS '*:" + ending + "'"); }

  test::RedisServer redis;
  Shop shop{500};
  WatchSpec spec;
  std::optional<Replica> replica;
};

TEST_F(Sharing, ANewReplicaCatchesUpFromTheLog) {
  shop.run("INSERT INTO products SELECT generate_series(501, 100000)");
  share(FilterKind::counting);
  EXPECT_NE(name_in_redis("1"), "");
  shop.run("UPDATE products SET id = -1 WHERE id = 1");
  EXPECT_TRUE(starts_from_shared_filter());
  EXPECT_EQ(replica->presence("-1"), Presence::maybe);
  EXPECT_EQ(replica->presence("1"), Presence::absent);
}

TEST_F(Sharing, ACopyThatFailsTheCountOrTheSampleIsRefused) {
  share();
  for (const std::string change : {"DELETE FROM products WHERE id = 1", "UPDATE products SET id = -2 WHERE id = 2"}) {
    shop.run(change + "; SET bloomgate.pruning = on; DELETE FROM bloomgate.change_log");
    EXPECT_FALSE(starts_from_shared_filter()) << change;
  }
  EXPECT_EQ(replica->presence("-2"), Presence::maybe);
  EXPECT_TRUE(starts_from_shared_filter());
}

TEST_F(Sharing, ADamagedCopyIsRefused) {
  share();
  redis.cli("SETRANGE " + name_in_redis("0") + " 100 damage");
  EXPECT_FALSE(starts_from_shared_filter());
  redis.cli("APPEND " + name_in_redis("manifest") + " 1");
  EXPECT_FALSE(starts_from_shared_filter());
  redis.kill();
  EXPECT_FALSE(starts_from_shared_filter());
}

TEST_F(Sharing, ACopyThatTheLogCannotBringUpToDateIsRefused) {
  share();
  replica.reset();
  shop.run("VACUUM FULL products");
  EXPECT_FALSE(starts_from_shared_filter());
  replica.reset();
  shop.prune_everything();
  EXPECT_FALSE(starts_from_shared_filter());
}

TEST_F(Sharing, TheCopyIsRefreshedSoThatItOutlastsTheLog) {
  spec = products();
  shop.install(spec);
  RegistryOptions options = shop.options();
  options.log_retention = 3s;
  Replica veteran(options, spec, redis.options());
  veteran.await_protection();
  shop.run("INSERT INTO products VALUES (1000)");
  shop.wait_until("SELECT count(*) = 0 FROM bloomgate.change_log WHERE source > 0");
  EXPECT_GT(veteran.registry.feed_status().log_bytes, 0);
  EXPECT_TRUE(starts_from_shared_filter());
  EXPECT_EQ(replica->presence("1000"), Presence::maybe);
}

}  // namespace
}  // namespace bloomgate::keyset
