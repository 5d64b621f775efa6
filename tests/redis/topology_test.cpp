#include <fmt/core.h>
#include <gmock/gmock.h>

#include "redis/protocol.hpp"
#include "test_client.hpp"

namespace bloomgate::redis {
namespace {

using test::comes_true;
using test::RedisServer;
using testing::HasSubstr;

bool comes_to_say(const RedisServer& server, const std::string& command, std::string_view text) {
  return comes_true([&] { return server.cli(command).find(text) != std::string::npos; });
}

TEST(Sentinel, FollowsAFailoverPastADeadSentinel) {
  RedisServer master;
  const RedisServer replica({fmt::format("replicaof 127.0.0.1 {}", master.port())});
  ASSERT_TRUE(comes_to_say(replica, "INFO replication", "master_link_status:up"));
  const RedisServer sentinel({"requirepass watch", fmt::format("sentinel monitor shop 127.0.0.1 {} 1", master.port()),
                              "sentinel down-after-milliseconds shop 1000", "sentinel failover-timeout shop 2000"},
                             RedisServer::Kind::sentinel);
  RedisServer dead;
  dead.kill();

  Options options = dead.options();
  options.topology = Topology::sentinel;
  options.nodes.push_back(sentinel.options().nodes[0]);
  options.sentinel_password = "watch";
  options.master_name = "misspelt";
  EXPECT_THAT(send_and_wait(options, {"PING"}).text, HasSubstr("no master named \"misspelt\""));

  options.master_name = "shop";
  TestClient client(options);
  ASSERT_EQ(client.call({"SET", "before", "1"}).text, "OK");
  ASSERT_TRUE(comes_to_say(replica, "GET before", "1"));
  ASSERT_TRUE(comes_to_say(sentinel, "-a watch SENTINEL replicas shop", "master-link-status\nok"));

  master.kill();
  ASSERT_TRUE(comes_true([&] { return client.call({"SET", "after", "2"}).ok(); }));
  EXPECT_EQ(replica.cli("GET after"), "2");
  EXPECT_EQ(client.call({"GET", "before"}).text, "1");
}

TEST(Cluster, SlotsAreThoseThatRedisComputes) {
  const RedisServer node({}, RedisServer::Kind::cluster_node);
  for (const char* key : {"", "123456789", "{user}.a", "a{}{b}", "a{{b}}", "a{b", "}{", "\xff\x80"}) {
    EXPECT_EQ(std::int64_t(slot_of(key)), send_and_wait(node.options(), {"CLUSTER", "KEYSLOT", key}).integer) << key;
  }
}

TEST(Cluster, SaysSoWhenTheServerIsNotOne) {
  const RedisServer server;
  Options options = server.options();
  options.topology = Topology::cluster;
  EXPECT_THAT(send_and_wait(options, {"GET", "k"}).text, HasSubstr("cluster support disabled"));
}

// Three masters, and a replica of the first.
class RunningCluster : public testing::Test {
 protected:
  void SetUp() override {
    for (int i = 0; i < 4; ++i) {
      nodes.push_back(std::make_unique<RedisServer>(
          std::vector<std::string>{"cluster-node-timeout 1000", "cluster-replica-validity-factor 0",
                                   "cluster-allow-replica-migration no", "repl-ping-replica-period 1"},
          RedisServer::Kind::cluster_node));
      ids.push_back(nodes[i]->cli("CLUSTER MYID"));
      nodes[i]->cli(fmt::format("CLUSTER SET-CONFIG-EPOCH {}", i + 1));
    }
    nodes[0]->cli("CLUSTER ADDSLOTSRANGE 0 5460");
    nodes[1]->cli("CLUSTER ADDSLOTSRANGE 5461 10922");
    nodes[2]->cli("CLUSTER ADDSLOTSRANGE 10923 16383");
    for (int i = 0; i < 4; ++i) {
      for (int j = 0; j < i; ++j) {
        nodes[i]->cli(fmt::format("CLUSTER MEET 127.0.0.1 {} {}", nodes[j]->port(), nodes[j]->bus_port()));
      }
    }
    ASSERT_TRUE(comes_to_say(*nodes[3], "CLUSTER REPLICATE " + ids[0], "OK"));
    for (const auto& node : nodes) {
      ASSERT_TRUE(comes_to_say(*node, "CLUSTER INFO", "cluster_state:ok"));
      ASSERT_TRUE(comes_to_say(*node, "CLUSTER REPLICAS " + ids[0], ids[3]));
    }
  }

  Options options() const {
    Options options = nodes[0]->options();
    options.topology = Topology::cluster;
    return options;
  }

  std::vector<std::unique_ptr<RedisServer>> nodes;
  std::vector<std::string> ids;
};

TEST_F(RunningCluster, NoCommandFailsWhileASlotMoves) {
  TestClient client(options());
  for (int i = 0; i < 30; ++i) {
    ASSERT_TRUE(client.call({"EVAL", "redis.call('SET', KEYS[1], 1)", "1", fmt::format("key{}", i)}).ok());
  }
  for (int i = 0; i < 3; ++i) {
    EXPECT_NE(nodes[i]->cli("DBSIZE"), "0");
    EXPECT_THAT(nodes[i]->cli("INFO errorstats"), Not(HasSubstr("MOVED")));
  }

  const std::size_t slot = slot_of("c");
  ASSERT_EQ(slot, 7365U);
  ASSERT_TRUE(client.call({"MSET", "{c}moved", "one", "{c}left", "two"}).ok());
  const auto migrate = [&](const char* key) {
    return nodes[1]->cli(fmt::format("MIGRATE 127.0.0.1 {} {} 0 5000", nodes[2]->port(), key));
  };
  nodes[2]->cli(fmt::format("CLUSTER SETSLOT {} IMPORTING {}", slot, ids[1]));
  nodes[1]->cli(fmt::format("CLUSTER SETSLOT {} MIGRATING {}", slot, ids[2]));
  ASSERT_EQ(migrate("{c}moved"), "OK");
  EXPECT_EQ(client.call({"GET", "{c}moved"}).text, "one");
  EXPECT_EQ(client.call({"GET", "{c}left"}).text, "two");
  EXPECT_THAT(nodes[1]->cli("INFO errorstats"), HasSubstr("ASK:count=1"));

  ASSERT_EQ(migrate("{c}left"), "OK");
  for (const int i : {2, 1, 0}) nodes[i]->cli(fmt::format("CLUSTER SETSLOT {} NODE {}", slot, ids[2]));
  for (int i = 0; i < 20; ++i) EXPECT_EQ(client.call({"GET", "{c}left"}).text, "two");
  EXPECT_THAT(nodes[1]->cli("INFO errorstats"), AnyOf(HasSubstr("MOVED:count=1\r"), Not(HasSubstr("MOVED"))));
}

TEST_F(RunningCluster, FollowsAFailoverOfItsOnlyConfiguredNode) {
  TestClient client(options());
  ASSERT_LT(slot_of("b"), 5461U);
  ASSERT_TRUE(client.call({"SET", "b", "kept"}).ok());
  ASSERT_EQ(nodes[0]->cli("DBSIZE"), "1");
  ASSERT_TRUE(comes_to_say(*nodes[3], "DBSIZE", "1"));
  ASSERT_TRUE(client.becomes_well());

  nodes[0]->kill();
  EXPECT_EQ(client.call({"GET", "b"}).type, Reply::Type::failure);
  client.run([](auto& redis) {
    EXPECT_FALSE(redis->is_available("b"));
    EXPECT_TRUE(redis->is_available("c"));
  });
  EXPECT_TRUE(comes_true([&] { return client.call({"GET", "b"}).text == "kept"; }));
  EXPECT_TRUE(client.becomes_well());
}

}  // namespace
}  // namespace bloomgate::redis
