#include "app/config/config.hpp"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>
#include <random>

#include "app/commands/init.hpp"
#include "app/commands/terminal.hpp"
#include "app/process.hpp"
#include "base/error.hpp"

namespace bloomgate::app {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::Pair;

Config parse(std::string_view text) {
  return parse_config(text, "/etc/gate", [](const std::string& name) {
    return name == "SECRET" ? std::optional<std::string>("hunter2\"${X}") : std::nullopt;
  });
}

std::string with(std::string_view fields) {
  return fmt::format(R"({{"upstream": "http://shop:3000", "postgres": "dbname=shop", {}}})", fields);
}

std::string with_route(std::string_view fields) {
  return with(fmt::format(R"("routes": [{{"path": "/p/{{id}}", "table": "p", "column": "id", {}}}])", fields));
}

std::string fault_in(std::string_view text) {
  try {
    parse(text);
  } catch (const SetupError& fault) {
    return fault.what();
  }
  return "accepted";
}

TEST(Config, DefaultsAreLocalAndExact) {
  const Config config = parse(with_route(""));
  EXPECT_EQ(config.gateway.listen.to_string(), "127.0.0.1:8080");
  EXPECT_EQ(config.admin.listen.to_string(), "127.0.0.1:8081");
  EXPECT_EQ(config.gateway.threads, usable_cores());
  EXPECT_FALSE(config.gateway.redis);
  const gateway::RouteSettings& route = config.gateway.routes.at(0);
  EXPECT_EQ(route.name, "/p/{id}");
  EXPECT_EQ(route.max_staleness, 0s);
  EXPECT_TRUE(route.watch.keys.has_feed);
}

TEST(Config, ReadsTheGeneralFields) {
  const Config config = parse(with(R"(
    "listen": "[::1]:80", "tls": {"certificate": "c.pem", "key": "/keys/k.pem"}, "threads": 3.0, "rebuild_at": "4:30",
    "debug_headers": true, "trusted_proxies": ["10.0.0.0/8"], "share_filters": false,
    "cache": {"memory_mb": 2, "max_entry_kb": 3}, "fence": {"polls_per_second": 5, "timeout_ms": 6},
    "limits": {"header_kb": 1, "connections": 2, "origin_concurrency": 3, "origin_queue": 4, "postgres_connections": 5,
               "postgres_queue": 6, "narrow_concurrency": 7, "narrow_errors_per_second": 8},
    "timeouts": {"client_header_ms": 1, "client_stall_ms": 2, "client_idle_ms": 3, "origin_connect_ms": 4,
                 "origin_stall_ms": 5, "origin_queue_ms": 6, "postgres_ms": 7, "drain_ms": 8},
    "rate_limit": {"per_second": 9, "charge": "misses"},
    "log": {"level": "error", "format": "json", "access": "a.log"})"));
  const gateway::Settings& g = config.gateway;
  const keyset::RegistryOptions& r = config.registry;
  EXPECT_EQ(g.listen, (net::Endpoint{"::1", 80}));
  EXPECT_EQ(g.tls->certificate_file, "/etc/gate/c.pem");
  EXPECT_EQ(g.tls->key_file, "/keys/k.pem");
  EXPECT_EQ(r.rebuild_at, 4h + 30min);
  EXPECT_TRUE(g.debug_headers && !r.share_filters && g.rate_limit->misses_only);
  EXPECT_TRUE(g.trusted_proxies.at(0).contains(*net::Address::parse("10.1.2.3")));
  EXPECT_THAT((std::vector{g.threads, g.store.memory_bytes, g.store.max_entry_bytes}),
              ElementsAre(3, 2 << 20, 3 << 10));
  EXPECT_THAT(
      (std::vector{g.clients.max_head_bytes, g.clients.max_connections, g.origin.max_concurrent, g.origin.max_queued,
                   r.lookup_connections, r.max_queued_lookups, g.narrow_lane.max_concurrent.value_or(0)}),
      ElementsAre(1024, 2, 3, 4, 5, 6, 7));
  EXPECT_THAT((std::vector{r.polls_per_second, g.narrow_lane.errors_per_second.value_or(0), g.rate_limit->rate.burst}),
              ElementsAre(5, 8, 9));
  EXPECT_THAT((std::vector{g.clients.head_timeout, g.clients.stall_timeout, g.clients.idle_timeout,
                           g.origin.connect_timeout, g.origin.stall_timeout, g.origin.queue_timeout, r.lookup_timeout,
                           config.drain_timeout, r.fence_timeout}),
              ElementsAre(1ms, 2ms, 3ms, 4ms, 5ms, 6ms, 7ms, 8ms, 6ms));
  EXPECT_TRUE(config.log.level == log::Level::error && config.log.format == log::Format::json);
  EXPECT_EQ(config.log.access_path, "/etc/gate/a.log");
}

TEST(Config, ReadsARoutesFields) {
  const Config config = parse(with_route(R"(
    "host": "Shop.Example", "ttl_s": 0.25, "null_ttl_s": 2, "stale_if_error_s": 3, "settle_ms": 4,
    "max_staleness_ms": 5, "where": "live", "filter": "counting",
    "false_positive_rate": 0.01, "extra_keys": [{"table": "old", "column": "id"}], "depends_on": [{"table": "rates"}],
    "pattern": "x+", "except": [], "odd_keys": "reject", "ignore_headers": ["*"], "key_headers": ["X-A"],
    "override_private": true, "mode": "off", "reveal_existence": true,
    "not_found": {"status": 410, "headers": {"B": "1", "A": "2"}, "body": "gone"},
    "preload": {"query": "SELECT 1", "per_second": 6, "limit": 7})"));
  const gateway::RouteSettings& route = config.gateway.routes.at(0);
  EXPECT_EQ(route.name, "shop.example/p/{id}");
  EXPECT_THAT((std::vector{route.cache.ttl, route.cache.null_ttl, route.cache.stale_if_error, route.settle,
                           route.max_staleness}),
              ElementsAre(250ms, 2s, 3s, 4ms, 5ms));
  const keyset::WatchSpec watch{
      {{"p", {"id"}}, {{"old", {"id"}}}, keyset::FilterKind::counting, 0.01}, {{"rates", {}}}, "live"};
  EXPECT_TRUE(route.watch == watch);
  EXPECT_TRUE(route.reject_odd_keys && route.cache.override_private && route.reveal_existence && route.except);
  EXPECT_EQ(route.mode, gateway::Mode::off);
  EXPECT_EQ(route.pattern, "x+");
  EXPECT_THAT(route.cache.ignore_headers, ElementsAre("*"));
  EXPECT_THAT(route.cache.key_headers, ElementsAre("X-A"));
  EXPECT_EQ(route.not_found->status, 410);
  EXPECT_THAT(route.not_found->headers, ElementsAre(Pair("B", "1"), Pair("A", "2")));
  EXPECT_EQ(route.preload->limit, 7);
}

TEST(Config, ReadsARoutesQuery) {
  const Config config = parse(with_route(R"("source": "postgres", "query": "SELECT $1")"));
  EXPECT_EQ(config.gateway.routes.at(0).watch.query, "SELECT $1");
}

TEST(Config, WithoutAFeedTheStalenessBoundsFilterAndCache) {
  const auto route = parse(with_route(R"("feed": "none", "max_staleness_ms": 1500)")).gateway.routes.at(0);
  EXPECT_FALSE(route.watch.keys.has_feed);
  EXPECT_EQ(route.watch.keys.max_age_without_feed, 1500ms);
  EXPECT_EQ(route.cache.max_lifetime, 1500ms);
}

TEST(Config, ReadsRedisTopologies) {
  const auto read = [](const std::string& value) { return *parse(with("\"redis\": " + value)).gateway.redis; };
  const auto options = read(R"({"url": ["rediss://:p@a:1", "rediss://:p@b:2"], "sentinel": "main", "ca_file": "ca"})");
  EXPECT_EQ(options.topology, redis::Topology::sentinel);
  EXPECT_THAT(options.nodes, ElementsAre(net::Endpoint{"a", 1}, net::Endpoint{"b", 2}));
  EXPECT_EQ(options.trust.ca_file, "/etc/gate/ca");
  EXPECT_EQ(read(R"({"url": "redis://a", "cluster": true})").topology, redis::Topology::cluster);
}

TEST(Config, TakesFilesAsEditorsSaveThem) {
  const std::string text = "\xEF\xBB\xBF// it's \"quoted\r\n" +
                           with_route("/* a, */ \"where\": \"a // b /* c \\\" ,]\", // d\r\n") + "// end";
  EXPECT_EQ(parse(text).gateway.routes.at(0).watch.where, "a // b /* c \" ,]");
}

TEST(Config, ExpandsVariablesOnceAndAsText) {
  EXPECT_EQ(parse(with_route(R"("where": "$1 ${SECRET} $${SECRET}")")).gateway.routes.at(0).watch.where,
            "$1 hunter2\"${X} ${SECRET}");
}

TEST(Config, NamesEachFault) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "line 1, column 1: unexpected end of input"},
      {"[]", "the top level: must be an object"},
      {"{\n\"a\": 1\n\"b\": 2}", "line 3, column 3: unexpected string literal; expected '}' or a comma"},
      {"{\n /* x", "line 2, column 2: this comment is never closed"},
      {"{'a': 1}", "double quotes"},
      {std::string("{\0\"\0", 4), "save the file as UTF-8"},
      {std::string(100'000, '['), "nested more than 16 deep"},
      {std::string(2 << 20, ' '), "larger than 1 MB"},
      {R"({"upstream": "http://a"})", "postgres: is required"},
      {R"({"postgres": "dbname=a"})", "upstream: is required"},
      {with(R"("lisen": "a:1")"), "lisen: unknown field; did you mean \"listen\"?"},
      {with(R"("threads": 0)"), "threads: must be from 1 to 1024"},
      {with(R"("threads": 1.5)"), "threads: must be a whole number"},
      {with(R"("threads": 1e999)"), "too large"},
      {with(R"("listen": "8080")"), "listen: must be a host and a port"},
      {with(R"("rebuild_at": "24:00")"), "rebuild_at: must be a time"},
      {with(R"("admin": {"token": ""})"), "admin.token: must not be empty"},
      {with(R"("admin": {"token": "${UNSET}"})"), "admin.token: the environment variable UNSET is not set"},
      {with(R"("admin": {"listen": "0.0.0.0:1"})"), "admin.token: is required"},
      {with(R"("trusted_proxies": ["::1", "x"])"), "trusted_proxies[1]: must be an address"},
      {with(R"("redis": {"url": ["redis://a", "redis://b"]})"), "redis.url: several URLs need"},
      {with(R"("redis": {"url": ["redis://a", "rediss://b"], "cluster": true})"), "redis.url[1]: may differ"},
      {with(R"("ttl_s": 1)"), "ttl_s: unknown field; it belongs in a route"},
      {with_route(R"("upstream": "http://a")"), "routes[0].upstream: unknown field; it belongs at the top level"},
      {with_route(R"("ttl": 1)"), "routes[0].ttl: unknown field; did you mean \"ttl_s\"?"},
      {with_route(R"("table": "q")"), "routes[0].table: appears twice"},
      {with_route(R"("mode": "on")"), R"(routes[0].mode: must be one of "enforce", "observe", "off")"},
      {with_route(R"("feed": "none")"), "routes[0].max_staleness_ms: must be set above 0"},
      {with_route(R"("source": "postgres")"), "routes[0].query: is required"},
      {with_route(R"("pattern": "[")"), "routes[0].pattern: "},
      {with_route(R"("depends_on": [{"table": "t", "column": ["a", "b"]}])"), "routes[0].depends_on[0].column: "},
      {with_route(R"(}, {"path": "/p/{key}", "table": "q", "column": "id")"),
       "routes[1].path: matches the same requests as routes[0]"},
      {with_route(R"("name": "a"}], "key_sets": [{"name": "a", "table": "q", "column": "id")"),
       "key_sets[0].name: is already the name of routes[0]"},
  };
  for (const auto& [text, message] : cases) EXPECT_THAT(fault_in(text), HasSubstr(message));
}

TEST(Config, NoDamageToTheFileRevealsASecret) {
  const std::string intact = R"({"postgres": "postgresql://u:hunter2@db/shop", "redis": "redis://:hunter2@cache",
    "upstream": "http://shop", "admin": {"token": "hunter2"}})";
  constexpr std::string_view kDamage = "\"\\{}[],:/*$%@ \n\xff";
  std::mt19937 random(1);
  for (int round = 0; round < 3000; ++round) {
    std::string text = intact;
    const std::size_t at = random() % text.size();
    text.replace(at, random() % 3, random() % 2, kDamage[random() % kDamage.size()]);
    EXPECT_THAT(fault_in(text), Not(HasSubstr("hunter2"))) << text;
  }
}

TEST(Config, TellsWhichChangesNeedARestart) {
  const Config running = parse(with(""));
  EXPECT_THAT(changes_needing_restart(running, parse(with_route(""))), IsEmpty());
  EXPECT_THAT(changes_needing_restart(running, parse(with(R"("listen": "127.0.0.1:1", "cache": {"memory_mb": 1})"))),
              ElementsAre("listen", "cache.memory_mb"));
}

TEST(Process, TheTightestQuotaAmongAGroupsAncestorsCounts) {
  const std::string root = fmt::format("{}cgroup-{}", testing::TempDir(), getpid());
  std::filesystem::create_directories(root + "/a/b");
  std::ofstream(root + "/cpu.max") << "max 100000\n";
  std::ofstream(root + "/a/cpu.max") << "150000 100000\n";
  std::ofstream(root + "/a/b/cpu.max") << "400000 100000\n";
  EXPECT_EQ(cpu_quota(root, "/a/b"), 1.5);
  EXPECT_EQ(cpu_quota(root, "/"), std::nullopt);
  std::filesystem::remove_all(root);
}

TEST(Init, ProposesThePatternThatTheKeysNeed) {
  EXPECT_EQ(propose_pattern({"red-hat", "hat-2", "Not canonical"}), "[a-z0-9-]+");
  EXPECT_EQ(propose_pattern({"ALFKI"}), "[A-Z]+");
  EXPECT_EQ(propose_pattern({}), "[A-Za-z0-9_-]+");
}

TEST(Terminal, FormatsForPeople) {
  EXPECT_EQ(with_commas(1'002'030), "1,002,030");
  EXPECT_EQ(printable("a\x1b[2J\n"), "a [2J ");
  EXPECT_EQ(progress_bar(1, 2), "[###############...............]  50%");
}

}  // namespace
}  // namespace bloomgate::app
