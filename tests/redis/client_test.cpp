#include <gmock/gmock.h>

#include <random>

#include "base/error.hpp"
#include "redis/protocol.hpp"
#include "test_client.hpp"

namespace bloomgate::redis {
namespace {

using test::RedisServer;
using testing::HasSubstr;
using testing::Not;
using Type = Reply::Type;

Options with_timeout(const RedisServer& server, Duration timeout) {
  Options options = server.options();
  options.timeout = timeout;
  return options;
}

TEST(Url, GivesEveryPart) {
  EXPECT_EQ(Options::parse("redis://cache"), (Options{.nodes = {{"cache", 6379}}}));
  EXPECT_EQ(Options::parse("redis://:pw@cache:1/"), (Options{.nodes = {{"cache", 1}}, .password = "pw"}));
  EXPECT_EQ(Options::parse("rediss://me:p%40s:s@[::1]:7000/3"),
            (Options{.nodes = {{"::1", 7000}}, .user = "me", .password = "p@s:s", .database = 3, .secure = true}));
}

TEST(Url, IsRefusedWithoutRepeatingThePassword) {
  for (const char* url : {"", "cache:6379", "http://:hunter2@cache", "redis://:hunter2@", "redis://hunter2@cache",
                          "redis://:hunter2@cache:0", "redis://:hunter2@cache:70000", "redis://:hunter2@cache/x",
                          "redis://:hunter2@cache:1x9", "redis://:hunter2@cache/-1", "redis://:hunter2#@cache",
                          "redis://cache?password=hunter2"}) {
    EXPECT_THAT([&] { Options::parse(url); }, testing::ThrowsMessage<SetupError>(Not(HasSubstr("hunter2")))) << url;
  }
}

TEST(Protocol, RepliesSurviveBeingSplitAnywhere) {
  const std::string_view wire = "*3\r\n$4\r\na\r\nb\r\n$-1\r\n*1\r\n:-7\r\n-ERR no\r\n";
  for (std::size_t cut = 0; cut <= wire.size(); ++cut) {
    Reader reader;
    std::vector<Reply> replies;
    for (std::string_view part : {wire.substr(0, cut), wire.substr(cut)}) {
      for (Reply reply; reader.next(part, reply) == Reader::Result::reply;) replies.push_back(reply);
    }
    ASSERT_EQ(replies.size(), 2U);
    EXPECT_EQ(replies[0].elements.at(0).text, "a\r\nb");
    EXPECT_EQ(replies[0].elements.at(1).type, Type::nil);
    EXPECT_EQ(replies[0].elements.at(2).elements.at(0).integer, -7);
    EXPECT_EQ(replies[1].type, Type::error);
  }
}

TEST(Protocol, AnotherProtocolIsMalformed) {
  std::string_view input = "HTTP/1.1 400 Bad Request\r\n";
  Reply reply;
  EXPECT_EQ(Reader().next(input, reply), Reader::Result::malformed);
}

TEST(Client, CarriesAnyBytesAtAnySize) {
  const RedisServer server;
  TestClient client(server.options());
  std::mt19937 random(1);
  for (const std::size_t size : {0, 1, 4096, 5'000'000}) {
    std::string value(size, '\0');
    for (char& c : value) c = static_cast<char>(random());
    const std::string key = std::string("a\r\n\0 %s", 7) + value.substr(0, 20);
    EXPECT_EQ(client.call({"SET", key, value}).text, "OK");
    EXPECT_TRUE(client.call({"GET", key}).text == value);
  }
  EXPECT_EQ(client.call({"GET", "missing"}).type, Type::nil);
  EXPECT_EQ(client.call({"NO-SUCH-COMMAND"}).type, Type::error);
}

TEST(Client, SendsATurnsCommandsTogetherAndAnswersInOrder) {
  const RedisServer server;
  TestClient client(server.options());
  const auto reads = [&] {
    const std::string stats = client.call({"INFO", "stats"}).text;
    return std::stoi(stats.substr(stats.find("total_reads_processed:") + 22));
  };
  const int before = reads();
  int in_order = 0;
  client.run([&](auto& redis) {
    for (int i = 1; i <= 500; ++i) redis->send({"INCR", "n"}, [&, i](Reply& reply) { in_order += reply.integer == i; });
  });
  EXPECT_LT(reads() - before, 10);
  EXPECT_EQ(in_order, 500);
}

TEST(Client, LogsInAndSelectsItsDatabase) {
  const RedisServer server({"user default on >first ~* +@all", "user gateway on >second ~* +@all"});
  Options options = server.options();
  EXPECT_THAT(send_and_wait(options, {"PING"}).text, HasSubstr("NOAUTH"));
  options.password = "first";
  EXPECT_EQ(send_and_wait(options, {"ACL", "WHOAMI"}).text, "default");
  options.user = "gateway";
  EXPECT_THAT(send_and_wait(options, {"PING"}).text, HasSubstr("refused the user or password"));
  options.password = "second";
  options.database = 5;
  EXPECT_THAT(send_and_wait(options, {"CLIENT", "INFO"}).text, AllOf(HasSubstr("user=gateway"), HasSubstr("db=5")));
  options.database = 500;
  EXPECT_EQ(send_and_wait(options, {"PING"}).type, Type::failure);
}

TEST(Client, KeepsThePasswordOutOfItsProblem) {
  const RedisServer server({"rename-command AUTH \"\""});
  Options options = server.options();
  options.password = "hunter2";
  const Reply reply = send_and_wait(options, {"PING"});
  EXPECT_EQ(reply.type, Type::failure);
  EXPECT_THAT(reply.text, Not(HasSubstr("hunter2")));
}

TEST(Client, VerifiesTheServersCertificate) {
  const RedisServer server({}, RedisServer::Kind::tls);
  Options options = server.options();
  EXPECT_EQ(send_and_wait(options, {"PING"}).text, "PONG");
  options.nodes[0].host = "localhost";
  EXPECT_EQ(send_and_wait(options, {"PING"}).type, Type::failure);
  options = server.options();
  options.trust.ca_file.clear();
  EXPECT_EQ(send_and_wait(options, {"PING"}).type, Type::failure);
  options.trust.verify = false;
  EXPECT_EQ(send_and_wait(options, {"PING"}).text, "PONG");
}

TEST(Client, ALateReplyReachesNoOtherCommand) {
  const RedisServer server;
  TestClient client(with_timeout(server, 300ms));
  ASSERT_TRUE(client.call({"MSET", "product:1", "one", "product:2", "two"}).ok());
  server.freeze();
  EXPECT_THAT(client.call({"GET", "product:1"}).text, HasSubstr("no answer within 300 ms"));
  EXPECT_EQ(client.call({"GET", "product:2"}).type, Type::failure);
  server.thaw();
  ASSERT_TRUE(client.becomes_well());
  EXPECT_EQ(client.call({"GET", "product:2"}).text, "two");
}

TEST(Client, NoticesASilentSocketWithoutTraffic) {
  const RedisServer server;
  TestClient client(with_timeout(server, 200ms));
  ASSERT_TRUE(client.becomes_well());
  server.freeze();
  ASSERT_TRUE(test::comes_true([&] { return !client.changes().back().empty(); }));
  client.run([](auto& redis) { EXPECT_FALSE(redis->is_available("key")); });
  server.thaw();
  EXPECT_TRUE(client.becomes_well());
}

TEST(Client, AStallOfItsOwnLoopIsNotRedissFault) {
  const RedisServer server;
  TestClient client(with_timeout(server, 400ms));
  ASSERT_TRUE(client.becomes_well());
  server.freeze();
  auto reply = client.start({"PING"});
  client.run([](auto&) {});  // the command is on its way
  client.run([&](auto&) { std::this_thread::sleep_for(600ms); });
  server.thaw();
  EXPECT_EQ(reply.get().text, "PONG");
  EXPECT_EQ(client.changes().size(), 1U);
}

TEST(Client, StartsWithoutRedisAndConnectsWhenItComes) {
  RedisServer server;
  server.kill();
  TestClient client(server.options());
  EXPECT_THAT(client.call({"PING"}).text, HasSubstr(std::to_string(server.port())));
  server.start();
  ASSERT_TRUE(client.becomes_well());
  EXPECT_EQ(client.call({"PING"}).text, "PONG");
  EXPECT_EQ(client.changes().size(), 2U);
}

TEST(Client, RefusesAtOnceWhatIsPastItsLimits) {
  const RedisServer server;
  TestClient client(server.options());
  ASSERT_TRUE(client.becomes_well());
  EXPECT_THAT(client.call({"SET", "k", std::string(kMaxOutstandingBytes, 'x')}).text, HasSubstr("too much"));
  server.freeze();
  client.run([](auto& redis) {
    for (std::size_t i = 0; i < kMaxOutstandingCommands; ++i) redis->send({"PING"}, {});
  });
  EXPECT_THAT(client.call({"PING"}).text, HasSubstr("too much"));
  server.thaw();
  EXPECT_TRUE(test::comes_true([&] { return client.call({"PING"}).ok(); }));
}

TEST(Client, MayBeDestroyedByACallback) {
  const RedisServer server;
  TestClient client(server.options());
  std::atomic<int> calls = 0;
  client.run([&](auto& redis) {
    for (int i = 0; i < 3; ++i) {
      redis->send({"PING"}, [&](Reply&) {
        redis.reset();
        ++calls;
      });
    }
  });
  ASSERT_TRUE(test::comes_true([&] { return calls > 0; }));
  client.run([](auto&) {});
  EXPECT_EQ(calls, 1);
}

}  // namespace
}  // namespace bloomgate::redis
