// Configs as people write them.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <map>

#include "app/config/config.hpp"
#include "base/error.hpp"

namespace bloomgate::app {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

Config parse_with(std::string_view fields, std::string_view postgres = "dbname=shop") {
  const std::map<std::string, std::string> variables{
      {"THREADS", "3"}, {"DEBUG", "True"}, {"TTL", "0.5"}, {"EMPTY", ""}};
  const std::string text = fmt::format(R"({{"upstream": "http://shop", "postgres": "{}", {}}})", postgres, fields);
  return parse_config(text, "/", [&](const std::string& name) {
    return variables.contains(name) ? std::optional(variables.at(name)) : std::nullopt;
  });
}

std::string refusal(std::string_view fields, std::string_view postgres = "dbname=shop") try {
  parse_with(fields, postgres);
  return "accepted";
} catch (const SetupError& fault) {
  return fault.what();
}

std::string one_route(std::string_view fields) {
  return fmt::format(R"("routes": [{{"path": "/p/{{id}}", "table": "p", "column": "id", {}}}])", fields);
}

TEST(WrittenConfig, NumbersAndTruthValuesComeFromTheEnvironment) {
  const gateway::Settings read =
      parse_with(R"("threads": "${THREADS}", "debug_headers": "${DEBUG}", "io_uring": "${EMPTY:-0}", )" +
                 one_route(R"("ttl_s": "${TTL}", "null_ttl_s": "${UNSET:-7}", "name": "${THREADS}")"))
          .gateway;
  EXPECT_EQ(read.threads, 3U);
  EXPECT_TRUE(read.debug_headers && !read.io_uring);
  EXPECT_EQ(read.routes.at(0).cache.ttl, 500ms);
  EXPECT_EQ(read.routes.at(0).cache.null_ttl, 7s);
  EXPECT_EQ(read.routes.at(0).name, "3");
  for (const char* text : {"${TTL}", "${EMPTY}", "${DEBUG}", "nan", "4 cores"}) {
    EXPECT_EQ(refusal(fmt::format(R"("threads": "{}")", text)), "threads: must be a whole number");
  }
  EXPECT_THAT(refusal(R"("threads": "-1")"), HasSubstr("must be from 1"));
}

TEST(WrittenConfig, APortAloneMeansEveryAddress) {
  EXPECT_EQ(parse_with(R"("listen": ":8080")").gateway.listen.to_string(), "0.0.0.0:8080");
  EXPECT_THAT(refusal(R"("admin": {"listen": ":8081"})"), HasSubstr("admin.token: is required"));
}

TEST(WrittenConfig, AnApplicationsUrlIsRefusedByWhatIsWrongWithIt) {
  EXPECT_THAT(refusal("", "postgresql://u:hunter2@db/shop?schema=app&sslmode=require&pgbouncer=true"),
              AllOf(HasSubstr(R"(remove "schema", "pgbouncer", and write tables)"), Not(HasSubstr("hunter2"))));
  EXPECT_THAT(refusal("", "postgresql+psycopg2://u@db/shop"), HasSubstr("must begin with postgresql://"));
  for (const char* url :
       {"postgresql://u:p%40s%2Fs@db/shop", "postgresql://db/shop?user=me@corp", "postgresql://u@db/my@shop",
        "postgresql://u:p?q@db/shop", "postgresql://u:p@%40socket/shop"}) {
    EXPECT_EQ(refusal("", url), "accepted") << url;
  }
}

TEST(WrittenConfig, NoPartOfAPasswordIsTakenForTheHost) {
  for (const char* password : {"a@hunter/2", "a@hunter/2?b", "a@b?hunter=2", "a@b/c?hunter=2", "1/a?hunter=2"}) {
    EXPECT_THAT(refusal("", fmt::format("postgresql://u:{}@db/shop", password)),
                AllOf(HasSubstr("percent-encoded"), Not(HasSubstr("hunter"))))
        << password;
  }
  for (const char* password : {"a/b+c=", "12/b", "a@b/c"}) {
    const auto redis = parse_with(fmt::format(R"("redis": "redis://:{}@cache:1/2")", password)).gateway.redis;
    EXPECT_EQ(redis, (redis::Options{.nodes = {{"cache", 1}}, .password = password, .database = 2}));
  }
  EXPECT_THAT(refusal(R"("redis": "redis://cache?ssl_cert_reqs=none")"), HasSubstr("takes no parameters"));
}

TEST(WrittenConfig, ASettingWithoutEffectIsNamed) {
  const std::string from_postgres = R"("source": "postgres", "query": "SELECT $1", )";
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"("share_filters": true)", "share_filters"},
      {R"("redis": {"url": "redis://a", "verify": true})", "redis.verify"},
      {R"("redis": {"url": "rediss://a", "verify": false, "ca_file": "ca"})", "redis.ca_file"},
      {R"("defaults": {"ttl_s": 1})", "defaults"},
      {R"("fence": {"timeout_ms": 9}, )" + one_route(R"("feed": "none", "max_staleness_ms": 9000)"),
       "fence.timeout_ms"},
      {one_route(from_postgres + R"("key_headers": ["Authorization"])"), "routes[0].key_headers"},
      {one_route(from_postgres + R"("settle_ms": 5)"), "routes[0].settle_ms"},
      {one_route(R"("ignore_headers": ["Host"])"), "routes[0].ignore_headers[0]"},
      {one_route(R"("ignore_headers": ["X-A"], "key_headers": ["x-a"])"), "routes[0].ignore_headers[0]"},
      {one_route(R"("key_headers": ["If-None-Match"])"), "routes[0].key_headers[0]"},
  };
  for (const auto& [fields, name] : cases) {
    EXPECT_THAT(parse_with(fields).unused_settings,
                testing::ElementsAre(testing::StartsWith(name + ": has no effect")));
  }
  const Config inherited = parse_with(R"("defaults": {"ignore_params": ["ref"]}, )" + one_route(from_postgres));
  EXPECT_THAT(inherited.unused_settings, testing::IsEmpty());
}

}  // namespace
}  // namespace bloomgate::app
