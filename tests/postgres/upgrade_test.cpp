// Each file in released/ is what that release's "install --dry-run" printed.
#include <fmt/core.h>

#include <fstream>
#include <thread>

#include "database_test.hpp"

namespace bloomgate::postgres {
namespace {

class UpgradeTest : public DatabaseTest, public testing::WithParamInterface<const char*> {
 protected:
  UpgradeTest() {
    std::ofstream(server.directory() + "/released.sql")
        << std::ifstream(fmt::format("tests/postgres/released/install-{}.sql", GetParam())).rdbuf();
    server.run("psql -X -v ON_ERROR_STOP=1 -f released.sql " + url("app"));
    // What another gateway watches.
    app.run(R"(CREATE TABLE pages (site int, "Its Slug" text, id int) PARTITION BY HASH (site);
      CREATE TABLE all_pages PARTITION OF pages FOR VALUES WITH (MODULUS 1, REMAINDER 0); CREATE TABLE rates (rate int);
      SELECT bloomgate.watch('pages', 'pages', '{Its Slug, site}', '{}'), bloomgate.watch('rates', 'rates', '{}', '{}'),
             bloomgate.watch('products', 'products', '{name}', '{name}'))");
  }

  void expect_all_followed() {
    Follower follower(url(), {kProducts, {"pages", {"Its Slug", "site"}}, {"rates", {}}, {"products", {"name"}}});
    app.run("INSERT INTO products VALUES (-1, 'a'); INSERT INTO pages VALUES (1, 'b'); INSERT INTO rates VALUES (1)");
    EXPECT_EQ(follower.poll(), (Counts{{"-1", 1}}));
    EXPECT_EQ(follower.counts(1), (Counts{{"b\0001"s, 1}}));
    EXPECT_EQ(follower.counts(2), (Counts{{"", 0}}));
    EXPECT_EQ(follower.counts(3), (Counts{{"a", 1}}));
    EXPECT_EQ(app.run("SELECT count(*) FROM pg_trigger WHERE tgname ^@ 'bloomgate' AND tgparentid = 0"), "3");
    EXPECT_THAT(watch(), IsEmpty());
  }
};

INSTANTIATE_TEST_SUITE_P(Released, UpgradeTest, testing::Values("0.1.0", "0.2.0"));

TEST_P(UpgradeTest, KeepsEverySourceAndFailsNoWrite) {
  EXPECT_THAT(failure_of([&] { Follower(url(), {kProducts}); }),
              HasSubstr("older bloomgate: run \"bloomgate install\""));
  {
    const std::jthread writer([this](const std::stop_token& stop) {
      SqlSession session(url("app"));
      for (int id = 0; !stop.stop_requested(); ++id) {
        EXPECT_NO_THROW(
            session.run(fmt::format("INSERT INTO pages VALUES (2, 'c'); INSERT INTO products VALUES ({})", id)));
      }
    });
    admin.wait_until("SELECT count(*) > 0 FROM products");
    watch();
  }
  expect_all_followed();
}

TEST_P(UpgradeTest, TheScriptDoesTheSame) {
  std::ofstream(server.directory() + "/install.sql") << install_script({.sources = {kProducts}});
  server.run("psql -X -v ON_ERROR_STOP=1 -f install.sql " + url("app"));
  expect_all_followed();
}

TEST_P(UpgradeTest, TheOlderGatewayIsToldNothingMore) {
  SqlSession older(url());
  const std::string poll = "SELECT bloomgate.poll('', 0, '{}', 10)";
  older.run(poll);
  watch();
  for (const std::string& call : {poll, "SELECT bloomgate.report(NULL, '{}', 0)"s}) {
    // It takes anything but an error or its own format's number for a broken feed.
    std::string answer;
    failure_of<std::runtime_error>([&] { answer = older.run(call); });
    EXPECT_THAT(answer, testing::Not(testing::StartsWith("1\t")));
  }
  EXPECT_THROW(older.run(poll), std::runtime_error);
  EXPECT_EQ(older.run("SELECT bloomgate.feed_format()"), "2");
}

}  // namespace
}  // namespace bloomgate::postgres
