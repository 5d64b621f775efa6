#include <fmt/core.h>

#include <fstream>

#include "database_test.hpp"
#include "postgres/catalog.hpp"

namespace bloomgate::postgres {
namespace {

using InstallTest = DatabaseTest;
using ApplicationTest = DatabaseTest;
using CatalogTest = DatabaseTest;

// A build without ICU has no nondeterministic collations, so there one is only marked as such.
constexpr const char* kFoldingCollation = R"(DO $$ BEGIN
  CREATE COLLATION folding (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
EXCEPTION WHEN feature_not_supported THEN
  CREATE COLLATION folding FROM "C";
  UPDATE pg_collation SET collisdeterministic = false WHERE collname = 'folding';
END $$)";

TEST_F(InstallTest, AgainChangesNothing) {
  EXPECT_EQ(watch({kProducts, kProducts}).size(), 3U);
  Follower follower(url(), {kProducts});
  const Poll before = follower.last;
  EXPECT_THAT(watch(), IsEmpty());
  EXPECT_THAT(watch({kProducts}, "gateway"), IsEmpty());
  EXPECT_EQ(watch({{"products", {"name"}}}).size(), 1U);
  EXPECT_EQ(follower.state().fingerprint, before.states[0].fingerprint);
  EXPECT_EQ(follower.last.cursor.epoch, before.cursor.epoch);
}

TEST_F(InstallTest, TheScriptDoesTheSame) {
  app.run(R"(CREATE SCHEMA "Shop"; GRANT USAGE ON SCHEMA "Shop" TO gateway;
             CREATE TABLE "Shop"."It's %I" ("Odd ""Id"" \ $body$" int))");
  const std::vector<Source> sources{{"Shop.It's %I", {R"(Odd "Id" \ $body$)"}}};
  std::ofstream(server.directory() + "/install.sql") << install_script({.sources = sources, .readers = {"gateway"}});
  for (int i = 0; i < 2; ++i) server.run("psql -X -v ON_ERROR_STOP=1 -f install.sql " + url("app"));
  EXPECT_THAT(watch(sources), IsEmpty());
  Follower follower(url(), sources);
  app.run(R"(INSERT INTO "Shop"."It's %I" VALUES (4))");
  EXPECT_EQ(follower.poll(), (Counts{{"4", 1}}));
}

TEST_F(InstallTest, OneTriggerLogsAllOfATablesKeys) {
  app.run("ALTER TABLE products ADD brand int");
  Follower first = follow({{"products", {"brand", "id"}}});
  Follower follower = follow({kProducts, {"products", {"name"}}, {"products", {"brand"}}, {"products", {}}});
  EXPECT_EQ(app.run("SELECT count(*) FROM pg_trigger WHERE tgrelid = 'products'::regclass"), "1");
  app.run("INSERT INTO products VALUES (1, 'a', 7)");
  follower.poll();
  app.run("UPDATE products SET name = NULL, brand = 8");
  EXPECT_EQ(follower.poll(), (Counts{{"1", 0}}));
  EXPECT_EQ(follower.last.changes[0].changes.size(), 1U);
  EXPECT_EQ(follower.counts(1), (Counts{{"a", -1}}));
  EXPECT_EQ(follower.counts(2), (Counts{{"7", -1}, {"8", 1}}));
  EXPECT_EQ(follower.counts(3), (Counts{{"", 0}}));
  EXPECT_EQ(first.poll(), (Counts{{"7\0001"s, 0}, {"8\0001"s, 1}}));

  const std::uint64_t fingerprint = follower.state().fingerprint;
  app.run("ALTER TABLE products DROP brand; INSERT INTO products VALUES (2, 'b')");
  EXPECT_EQ(follower.poll(), (Counts{{"2", 1}}));
  EXPECT_THAT(follower.state(2).problem, HasSubstr("no column brand"));
  EXPECT_THAT(watch(), ElementsAre(HasSubstr("logs (id, name)")));
  app.run("INSERT INTO products VALUES (3, 'c')");
  EXPECT_EQ(follower.poll(), (Counts{{"3", 1}}));
  EXPECT_EQ(follower.counts(1), (Counts{{"c", 1}}));
  EXPECT_EQ(follower.state().fingerprint, fingerprint);
}

TEST_F(InstallTest, AKeyIsAddedOnlyOnceEarlierWritersHaveEnded) {
  watch();
  SqlSession slow(url("app"));
  slow.run("BEGIN; INSERT INTO products VALUES (1, 'unlogged')");
  EXPECT_THROW(install(url("app"), {.sources = {{"products", {"name"}}}}, 0s), Outage);
}

TEST_F(InstallTest, ARoleThatCannotWriteToTheLogLeavesNoTrigger) {
  watch();
  admin.run(
      "GRANT ALL ON SCHEMA bloomgate TO stranger; CREATE TABLE theirs (id int); ALTER TABLE theirs OWNER TO stranger");
  const std::vector<Source> theirs{{"theirs", {"id"}}};
  EXPECT_THAT(failure_of([&] { watch(theirs, "stranger"); }), HasSubstr("may not write to the change log"));
  admin.run("INSERT INTO theirs VALUES (1)");

  app.run("SELECT bloomgate.grant_reader('stranger')");
  watch(theirs, "stranger");
  app.run("REVOKE ALL ON bloomgate.change_log FROM stranger");
  EXPECT_THAT(Follower(url(), theirs).state().problem, HasSubstr("bloomgate install"));
  watch(theirs, "postgres");
  admin.run("INSERT INTO theirs VALUES (2)");
}

TEST_F(InstallTest, MendsWhatWasDroppedOrAltered) {
  Follower follower = follow();
  app.run(fmt::format("CREATE OR REPLACE FUNCTION {}() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'",
                      app.run("SELECT tgfoid::regproc FROM pg_trigger WHERE tgrelid = 'products'::regclass")));
  EXPECT_THAT(follower.state().problem, HasSubstr("altered"));
  app.run("DROP TABLE bloomgate.feed_state CASCADE");
  EXPECT_THAT(failure_of([&] { follower.poll(); }), HasSubstr("bloomgate install"));
  watch();
  EXPECT_EQ(follower.state().problem, "");
}

TEST_F(InstallTest, WaitsForALockWithoutHoldingUpWriters) {
  SqlSession slow(url("app"));
  slow.run("BEGIN; INSERT INTO products VALUES (1)");
  EXPECT_THAT(failure_of<Outage>([&] { install(url("app"), {.sources = {kProducts}}, 0s); }),
              HasSubstr("holds a lock"));
  auto installing = std::async(std::launch::async, [&] { return watch(); });
  wait_for_lock_waiter();
  app.run("SET statement_timeout = '10s'; INSERT INTO products VALUES (2)");
  slow.run("COMMIT");
  EXPECT_THAT(installing.get(), testing::Contains(HasSubstr("trigger on products")));
}

TEST_F(InstallTest, RefusesWhatItCannotDo) {
  app.run("CREATE VIEW offers AS TABLE products");
  EXPECT_THAT(failure_of([&] { watch({{"offers", {"id"}}}); }), HasSubstr(R"("feed": "none")"));
  EXPECT_THAT(failure_of([&] { watch({kProducts}, "gateway"); }), HasSubstr("--dry-run"));
  app.run("CREATE SCHEMA bloomgate; CREATE TABLE bloomgate.precious ()");
  EXPECT_THAT(failure_of([&] { watch(); }), HasSubstr("something other than the change feed"));
  EXPECT_FALSE(uninstall(url("app")));
}

TEST_F(InstallTest, UninstallLeavesNoTrace) {
  watch({kProducts, {"products", {}}});
  app.run("CREATE TABLE bloomgate.precious ()");
  EXPECT_THAT(failure_of([&] { uninstall(url("app")); }), HasSubstr("precious"));
  app.run("DROP TABLE bloomgate.precious");
  EXPECT_TRUE(uninstall(url("app")));
  EXPECT_EQ(app.run("SELECT count(*) FROM pg_trigger"), "0");
  EXPECT_EQ(app.run("SELECT to_regnamespace('bloomgate')"), "");
}

TEST_F(InstallTest, TheLogIsClosedToThoseWhoCannotReadTheKeys) {
  watch({kProducts}, "postgres");
  app.run("GRANT INSERT ON products TO stranger");
  SqlSession stranger(url("stranger"));
  stranger.run("INSERT INTO products VALUES (1)");
  const std::string read = "SELECT key FROM bloomgate.change_log WHERE source > 0";
  EXPECT_THAT(failure_of<std::runtime_error>([&] { stranger.run(read); }), HasSubstr("permission denied"));
  EXPECT_EQ(app.run(read), "(1)");
  admin.run("CREATE TABLE secrets (token text)");
  watch({{"secrets", {"token"}}}, "postgres");
  EXPECT_THAT(failure_of<std::runtime_error>([&] { app.run(read); }), HasSubstr("permission denied"));
}

TEST_F(ApplicationTest, WritesOnWhenItsKeyIsRetypedRenamedOrDropped) {
  const std::vector<Source> sources{kProducts, {"products", {"id", "name"}}};
  Follower follower = follow(sources);
  app.run("INSERT INTO products VALUES (1, 'a'); ALTER TABLE products ALTER id TYPE bigint");
  follower.poll();
  app.run("UPDATE products SET id = 5000000000");
  EXPECT_EQ(follower.poll(), (Counts{{"1", -1}, {"5000000000", 1}}));
  EXPECT_EQ(follower.counts(1), (Counts{{"1\0a"s, -1}, {"5000000000\0a"s, 1}}));

  admin.run(kFoldingCollation);
  for (const std::string change :
       {"ALTER id TYPE numeric", "ALTER id TYPE text COLLATE folding", "RENAME id TO sku", "DROP sku"}) {
    app.run("ALTER TABLE products " + change);
    const char* writes = "INSERT INTO products VALUES ('7'); UPDATE products SET name = 'b'; DELETE FROM products";
    app.run(writes);
    SqlSession(url("app")).run(writes);
    EXPECT_NE(follower.state().problem, "") << change;
  }
}

TEST_F(ApplicationTest, ItsSearchPathDoesNotReachIntoTheTrigger) {
  Follower follower = follow({kProducts, {"products", {"name"}}});
  app.run(R"(CREATE SCHEMA own; CREATE DOMAIN own.text AS int; SET search_path = own, pg_catalog, public;
    CREATE FUNCTION own.fail(pg_catalog.text, pg_catalog.text) RETURNS boolean LANGUAGE sql AS 'SELECT random() / 0 > 0';
    CREATE FUNCTION own.pg_current_xact_id() RETURNS xid8 LANGUAGE sql AS $$ SELECT '3'::xid8 $$;
    CREATE OPERATOR own.= (FUNCTION = own.fail, LEFTARG = pg_catalog.text, RIGHTARG = pg_catalog.text);
    CREATE OPERATOR own.|| (FUNCTION = own.fail, LEFTARG = pg_catalog.text, RIGHTARG = pg_catalog.text))");
  for (const char* migration : {"", "ALTER TABLE products DROP name;"}) {
    app.run(migration + "INSERT INTO products VALUES (1); UPDATE products SET id = 1; UPDATE products SET id = 2;"s);
    EXPECT_EQ(follower.poll(), (Counts{{"1", 0}, {"2", 1}}));
    app.run("DELETE FROM products");
    EXPECT_EQ(follower.poll(), (Counts{{"2", -1}}));
  }
}

TEST_F(ApplicationTest, UsesNoSubtransactionIds) {
  watch();
  const auto first =
      std::stol(app.run("INSERT INTO products SELECT generate_series(1, 100) RETURNING pg_current_xact_id()"));
  EXPECT_LT(std::stol(app.run("SELECT pg_current_xact_id()")) - first, 50);
}

TEST_F(ApplicationTest, ReplicatesAllTablesAndTheSubscriberCanBeFollowed) {
  Follower publisher = follow();
  admin.run("CREATE PUBLICATION everything FOR ALL TABLES");
  EXPECT_EQ(admin.run("SELECT string_agg(tablename, ',') FROM pg_publication_tables"), "products");
  admin.run("SELECT pg_create_logical_replication_slot('copy', 'pgoutput')");

  const std::string copy = server.url(create(server));
  SqlSession subscriber(copy);
  subscriber.run("CREATE TABLE products (id int PRIMARY KEY, name text)");
  install(copy, {.sources = {kProducts}});
  Follower follower(copy, {kProducts});
  subscriber.run(fmt::format(
      "CREATE SUBSCRIPTION copy CONNECTION '{}' PUBLICATION everything WITH (create_slot = false, copy_data = false)",
      url("postgres")));
  app.run("INSERT INTO products VALUES (1)");
  for (int i = 0; i < 2; ++i) publisher.feed.prune(0s, kTimeout);
  app.run("INSERT INTO products VALUES (2)");
  subscriber.wait_until("SELECT count(*) = 2 FROM products");
  EXPECT_EQ(follower.poll(), (Counts{{"1", 1}, {"2", 1}}));
  subscriber.run("DROP SUBSCRIPTION copy");
}

TEST_F(ApplicationTest, DumpsAndRestoresAsItsOwnRole) {
  watch({kProducts}, "postgres");
  app.run("INSERT INTO products VALUES (1)");
  server.run("pg_dump -Fc -f shop.dump " + url("app"));
  for (const std::string role : {"app", "postgres"}) {
    const std::string restored = create(server);
    server.run(fmt::format("pg_restore --exit-on-error {} -d {} shop.dump", role == "app" ? "--no-owner" : "",
                           server.url(restored, role)));
    Follower follower(server.url(restored, "gateway"), {kProducts});
    EXPECT_EQ(follower.last.cursor.epoch, 0U);
    follower.feed.reseed(kTimeout);
    EXPECT_EQ(follower.state().problem, "");
    SqlSession(server.url(restored, "app")).run("INSERT INTO products VALUES (2)");
    EXPECT_EQ(follower.poll(), (Counts{{"2", 1}}));
  }
}

TEST_F(ApplicationTest, SerializableWritersDoNotConflict) {
  admin.run(fmt::format("ALTER DATABASE {} SET default_transaction_isolation = serializable", database));
  Follower follower = follow();
  SqlSession one(url("app"));
  SqlSession other(url("app"));
  one.run("BEGIN; INSERT INTO products VALUES (1)");
  other.run("BEGIN; INSERT INTO products VALUES (2)");
  app.run("INSERT INTO products VALUES (3)");
  follower.poll();
  follower.feed.prune(0s, kTimeout);
  LookupPool pool({.connection_string = url()});
  EXPECT_EQ(ask(pool, std::make_shared<LookupSpec>(LookupSpec{kProducts}), "1").get().status, Status::absent);
  // These locks outlive a serializable reader for as long as a writer that overlapped it is open.
  EXPECT_EQ(admin.run("SELECT count(*) FROM pg_locks JOIN pg_class ON oid = relation WHERE mode = 'SIReadLock' "
                      "AND relname ~ 'change_log|feed_state|products'"),
            "0");
  one.run("INSERT INTO products VALUES (4); COMMIT");
  other.run("INSERT INTO products VALUES (5); COMMIT");
  EXPECT_EQ(follower.poll().size(), 4U);
}

TEST_F(CatalogTest, DescribesKeysAndForeignKeys) {
  app.run(R"(CREATE TABLE "Lines" ("Order" int, product int REFERENCES products, PRIMARY KEY (product, "Order"));
             INSERT INTO products VALUES (7))");
  Catalog catalog(url());
  const TableInfo lines = catalog.table("Lines");
  EXPECT_THAT(lines.unique_keys.at(0), ElementsAre("product", "Order"));
  EXPECT_EQ(lines.references.at(0).to, kProducts);
  const Source referrer = catalog.table("products").referenced_by.at(0).from;
  EXPECT_EQ(referrer, (Source{"\"Lines\"", {"product"}}));
  EXPECT_TRUE(catalog.is_indexed(referrer));
  EXPECT_FALSE(catalog.is_indexed({"Lines", {"Order"}}));
  EXPECT_THAT(catalog.some_keys(kProducts, 5), ElementsAre("7"));
  EXPECT_EQ(catalog.server().role, "gateway");
}

TEST_F(CatalogTest, RefusesKeyTypesByName) {
  admin.run(kFoldingCollation);
  app.run(R"(CREATE EXTENSION citext; CREATE DOMAIN sku AS varchar(9);
    CREATE TABLE kinds (a smallint, b uuid, c sku, d citext, e char(5), f numeric, g text COLLATE folding))");
  Catalog catalog(url());
  EXPECT_THAT(catalog.key_types({"kinds", {"a", "b", "c"}}),
              ElementsAre(KeyType::integer, KeyType::uuid, KeyType::text));
  const auto refusal = [&](const char* column) { return failure_of([&] { catalog.key_types({"kinds", {column}}); }); };
  EXPECT_THAT(catalog.key_types({"kinds", {"d", "e"}}), ElementsAre(KeyType::caseless_text, KeyType::padded_text));
  EXPECT_THAT(refusal("f"), HasSubstr("type numeric"));
  EXPECT_THAT(refusal("g"), HasSubstr("nondeterministic"));
}

TEST_F(CatalogTest, ChecksTheFeedPrivilegesAndQueries) {
  Catalog catalog(url());
  EXPECT_THAT(failure_of([&] { catalog.check_feed(kProducts); }), HasSubstr("not installed"));
  watch();
  catalog.check_feed(kProducts);
  EXPECT_THAT(failure_of([&] { catalog.check_feed({"products", {"name"}}); }), HasSubstr("no trigger"));
  EXPECT_THAT(failure_of([&] { Catalog(url("stranger")).key_types(kProducts); }),
              HasSubstr("GRANT SELECT ON public.products TO stranger"));
  EXPECT_EQ(failure_of([&] { catalog.check_lookup({.source = kProducts, .where = "gone"}); }),
            R"(PostgreSQL refuses "where": column "gone" does not exist)");
  EXPECT_THAT(failure_of([&] { catalog.check_lookup({.source = kProducts, .query = "DELETE FROM products"}); }),
              HasSubstr("refuses \"query\""));
}

}  // namespace
}  // namespace bloomgate::postgres
