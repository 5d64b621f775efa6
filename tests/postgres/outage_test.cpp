#include <fmt/core.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "database_test.hpp"

namespace bloomgate::postgres {
namespace {

struct OwnServer {
  PostgresServer own;
};

class OutageTest : protected OwnServer, public DatabaseTest {
 protected:
  OutageTest() : DatabaseTest(own) {}

  std::shared_ptr<const LookupSpec> products = std::make_shared<const LookupSpec>(LookupSpec{kProducts});
};

// Stops a process of the test's server: its sockets stay open and go silent.
class Freeze {
 public:
  explicit Freeze(const std::string& pid) : pid_(std::stoi(pid)) { kill(pid_, SIGSTOP); }
  ~Freeze() { kill(pid_, SIGCONT); }

 private:
  pid_t pid_;
};

// In transaction mode, taking turns among its server connections.
class PgBouncer {
 public:
  explicit PgBouncer(PostgresServer& server) : server_(server) {
    std::ofstream(server.directory() + "/users.txt") << "\"app\" \"\"\n\"gateway\" \"\"\n";
    std::ofstream(server.directory() + "/pgbouncer.ini") << fmt::format(
        "[databases]\n* = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\n"
        "unix_socket_dir =\nauth_type = trust\nauth_file = users.txt\npool_mode = transaction\nserver_round_robin = 1\n"
        "server_login_retry = 0\npidfile = pgbouncer.pid\nlogfile = pgbouncer.log\n",
        server.port(), port_);
    server.run(
        fmt::format("pgbouncer -d pgbouncer.ini && for try in $(seq 200); do "
                    "pg_isready -h 127.0.0.1 -p {} -U app && exit; sleep 0.05; done; exit 1",
                    port_));
  }

  ~PgBouncer() {
    pid_t pid = 0;
    if (std::ifstream(server_.directory() + "/pgbouncer.pid") >> pid) kill(pid, SIGKILL);
  }

  std::string url(const std::string& database, const std::string& role) const {
    return fmt::format("postgresql://{}@127.0.0.1:{}/{}", role, port_, database);
  }

 private:
  PostgresServer& server_;
  int port_ = test::free_postgres_port();
};

TEST_F(OutageTest, ACrashEndsTheEpochAndAnOldPreparedTransactionKeepsItDistrusted) {
  Follower follower = follow();
  const std::uint64_t epoch = follower.last.cursor.epoch;
  app.run("BEGIN; INSERT INTO products VALUES (1); PREPARE TRANSACTION 'old'");
  server.crash();
  EXPECT_THROW(follower.poll(), Outage);
  server.start();
  follower.poll();
  EXPECT_EQ(follower.last.cursor.epoch, 0U);

  follower.feed.reseed(kTimeout);
  follower.poll();
  EXPECT_THAT(follower.last.cursor.epoch, testing::Not(testing::AnyOf(0U, epoch)));
  EXPECT_THAT(follower.last.problem, HasSubstr("pg_prepared_xacts"));
  EXPECT_THROW(load_keys(url(), {.sources = {kProducts}}), Outage);

  SqlSession writer(url("app"));
  writer.run("COMMIT PREPARED 'old'");
  writer.run("BEGIN; INSERT INTO products VALUES (2); PREPARE TRANSACTION 'new'");
  follower.poll();
  EXPECT_EQ(follower.last.problem, "");
  writer.run("COMMIT PREPARED 'new'");
  EXPECT_EQ(follower.poll(), (Counts{{"2", 1}}));
}

TEST_F(OutageTest, AStandbyServesOnlySourcesWithoutTheFeed) {
  app.run("INSERT INTO products VALUES (1)");
  Follower follower = follow();
  LookupPool pool({.connection_string = url(), .connections = 1, .timeout = kTimeout});
  EXPECT_EQ(ask(pool, products, "1").get().status, Status::found);
  server.demote();
  EXPECT_THAT(ask(pool, products, "1").get().text, HasSubstr("standby"));
  EXPECT_THAT(failure_of([&] { follower.poll(); }), HasSubstr("standby"));
  EXPECT_THAT(failure_of([&] { watch(); }), HasSubstr("standby"));
  EXPECT_THAT(load_keys(url(), {.sources = {kProducts}, .has_feed = false}), ElementsAre("1"));
  const auto unfed = std::make_shared<const LookupSpec>(LookupSpec{.source = kProducts, .has_feed = false});
  EXPECT_EQ(ask(pool, unfed, "1").get().status, Status::found);
  server.promote();
  follower.poll();
  EXPECT_EQ(follower.last.cursor.epoch, 0U);
}

TEST_F(OutageTest, ASwitchoverThatLeavesTheOldPrimaryUpIsNoticedAtTheNextPoll) {
  PostgresServer successor;
  ASSERT_EQ(create(successor), database);
  const std::string there = successor.url(database, "app");
  SqlSession(there).run(
      "CREATE TABLE products (id int); GRANT SELECT ON products TO gateway; INSERT INTO products VALUES (1)");
  install(there, {.sources = {kProducts}, .readers = {"gateway"}});
  const std::string both =
      fmt::format("host=127.0.0.1,127.0.0.1 port={},{} user=gateway dbname={} target_session_attrs=read-write",
                  server.port(), successor.port(), database);
  Follower alone = follow();
  Follower follower(both, {kProducts});
  const std::uint64_t epoch = follower.last.cursor.epoch;
  LookupPool pool({.connection_string = both, .connections = 1, .timeout = kTimeout});
  LookupPool pool_alone({.connection_string = url(), .connections = 1, .timeout = kTimeout});
  for (LookupPool* each : {&pool, &pool_alone}) EXPECT_EQ(ask(*each, products, "1").get().status, Status::absent);

  admin.run("ALTER SYSTEM SET default_transaction_read_only = on");
  admin.run("SELECT pg_reload_conf()");
  SqlSession(url()).wait_until("SELECT current_setting('default_transaction_read_only') = 'on'");
  follower.poll();
  EXPECT_NE(follower.last.cursor.epoch, epoch);
  EXPECT_EQ(ask(pool, products, "1").get().status, Status::found);
  EXPECT_THAT(failure_of([&] { alone.poll(); }), HasSubstr("read-only"));
  EXPECT_THAT(ask(pool_alone, products, "1").get().text, HasSubstr("read-only"));
}

TEST_F(OutageTest, AConnectionStringThatComesToLeadElsewhereIsFollowed) {
  PostgresServer successor;
  ASSERT_EQ(create(successor), database);
  SqlSession(successor.url(database)).run("CREATE TABLE products (id int)");
  install(successor.url(database), {.sources = {kProducts}, .readers = {"gateway"}});
  watch();
  // As when a name moves: new sessions reach the other server, and old ones go on undisturbed.
  const std::string both = fmt::format("host=127.0.0.1,127.0.0.1 port={},{} user=gateway dbname={}", successor.port(),
                                       server.port(), database);
  successor.stop();
  Follower follower(both, {kProducts});
  successor.start();
  Feed(both).look_for_primary(kTimeout);
  follower.poll();
  EXPECT_EQ(follower.last.cursor.epoch, 0U);
}

TEST_F(OutageTest, DeadlinesHoldOnASilentSocket) {
  Follower follower = follow();
  const std::string backend = "SELECT pid FROM pg_stat_activity WHERE usename = 'gateway' AND ";
  {
    const Freeze frozen(admin.run(backend + "true"));
    EXPECT_THAT(failure_of<Outage>([&] { follower.feed.poll({}, follower.sources, 100ms); }), HasSubstr("in time"));
    app.run("INSERT INTO products VALUES (1)");
    EXPECT_EQ(follower.poll(), (Counts{{"1", 1}}));
  }
  {
    std::unique_ptr<Freeze> frozen;
    const auto freeze = [&](const Census&) {
      frozen = std::make_unique<Freeze>(admin.run(backend + "state = 'idle in transaction'"));
    };
    EXPECT_THROW(Loader(url()).load({.sources = {kProducts}, .silence_timeout = 1s}, freeze, [](auto) {}), Outage);
    EXPECT_TRUE(frozen);
  }
  const Freeze postmaster(admin.run("SELECT split_part(pg_read_file('postmaster.pid'), E'\\n', 1)"));
  Feed connecting(url());
  EXPECT_THAT(failure_of<Outage>([&] { connecting.poll({}, {}, 100ms); }), HasSubstr("cannot connect"));
  auto waiting = std::async(std::launch::async, [&] { connecting.poll({}, {}, 1h); });
  connecting.interrupt();
  EXPECT_THROW(waiting.get(), Outage);
}

TEST_F(OutageTest, EverythingWorksThroughPgBouncerAndARestartBehindItIsSeen) {
  const PgBouncer bouncer(server);
  const std::string pooled = bouncer.url(database, "gateway");
  install(bouncer.url(database, "app"), {.sources = {kProducts}, .readers = {"gateway"}});
  Follower follower(pooled, {kProducts});
  SqlSession writer(bouncer.url(database, "app"));
  LookupPool pool({.connection_string = pooled, .timeout = kTimeout});
  for (std::size_t id = 1; id <= 5; ++id) {
    writer.run(fmt::format("INSERT INTO products VALUES ({})", id));
    for (std::size_t ahead = 1; ahead < id; ++ahead) follower.feed.send_ahead(kTimeout);
    EXPECT_EQ(follower.poll(), (Counts{{std::to_string(id), 1}}));
    while (follower.feed.polls_ahead() > 0) EXPECT_THAT(follower.poll(), IsEmpty());
    EXPECT_EQ(ask(pool, products, std::to_string(id)).get().status, Status::found);
    EXPECT_EQ(load_keys(pooled, {.sources = {kProducts}}).size(), id);
  }
  for (int round = 0; round < 5; ++round) {
    const std::uint64_t before = follower.state().fingerprint;
    writer.run("TRUNCATE products");
    EXPECT_NE(follower.state().fingerprint, before);
  }
  EXPECT_EQ(SqlSession(pooled).run("SELECT string_agg(name, ', ') FROM pg_settings WHERE source = 'session' "
                                   "AND name !~ 'client_encoding|application_name|^transaction_'"),
            "");

  // The snapshot is the same afterwards, and the client's connection stays open.
  follower.poll();
  server.restart();
  follower.poll();
  EXPECT_EQ(follower.last.cursor.epoch, 0U);
}

using LoginTest = DatabaseTest;

TEST_F(LoginTest, ARefusedLoginIsASetupFaultThatHoldsNoPassword) {
  admin.run("CREATE ROLE guarded LOGIN PASSWORD 'right'");
  const std::string refusal = failure_of([&] { Feed(url("guarded:hunter2")).poll({}, {}, kTimeout); });
  EXPECT_THAT(refusal, HasSubstr("password authentication failed"));
  EXPECT_THAT(refusal, testing::Not(HasSubstr("hunter2")));
  EXPECT_THAT(failure_of([&] { Feed(server.url("missing")).poll({}, {}, kTimeout); }), HasSubstr("does not exist"));
}

}  // namespace
}  // namespace bloomgate::postgres
