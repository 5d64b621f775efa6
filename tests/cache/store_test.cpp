#include "cache/store.hpp"

#include <gmock/gmock.h>
#include <malloc.h>

#include <filesystem>
#include <future>
#include <random>

#include "cache/codec.hpp"
#include "cache/digest.hpp"
#include "messages.hpp"
#include "support/loop_thread.hpp"
#include "support/redis_server.hpp"

namespace bloomgate::cache {
namespace {

using test::comes_true;
using test::RedisServer;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

constexpr std::size_t kMiB = 1 << 20;

// One loop's tiers, for use from the test's thread.
class Worker {
 public:
  explicit Worker(Store& store) {
    thread_.run([&] { tiers_.emplace(store, thread_.loop()); });
  }
  ~Worker() {
    thread_.run([&] { tiers_.reset(); });
  }

  void run(const std::function<void(Tiers&)>& task) {
    thread_.run([&] { task(*tiers_); });
  }

  void put(std::string_view resource, const EntryPtr& entry, std::string_view fields = "") {
    run([&](Tiers& tiers) { tiers.put(key_of(request_with(fields), resource), entry); });
  }

  void invalidate(std::string_view resource, WallTime now) {
    run([&](Tiers& tiers) { tiers.invalidate(resource, kStamp.lineage, now); });
  }

  Found in_memory(std::string_view resource, std::string_view fields = "") {
    const http::Request request = request_with(fields);
    Found found;
    run([&](Tiers& tiers) { found = {tiers.find(key_of(request, resource), request), tiers.find_null(resource)}; });
    return found;
  }

  // Nothing if Redis was skipped.
  std::optional<Found> in_redis(std::string_view resource, std::string_view fields = "",
                                std::uint64_t lineage = kStamp.lineage) {
    const http::Request request = request_with(fields);
    const auto promise = std::make_shared<std::promise<Found>>();
    bool asked = false;
    run([&](Tiers& tiers) {
      asked = tiers.find_in_redis(key_of(request, resource), request, lineage,
                                  [promise](Found found) { promise->set_value(std::move(found)); });
    });
    return asked ? std::optional(promise->get_future().get()) : std::nullopt;
  }

 private:
  test::LoopThread thread_;
  std::optional<Tiers> tiers_;
};

std::string body_of(const EntryPtr& entry) {
  return entry ? std::string(entry->body) : "(none)";
}

TEST(BodyMemory, CountsABodyFromItsEvictionUntilItsLastReaderLeaves) {
  Store store({.memory_bytes = 64 * kMiB}, std::nullopt);
  Worker worker(store);
  const Sample large{.body = std::string(kMiB, 'x')};
  worker.put("a", large.entry());
  EntryPtr being_read = worker.in_memory("a").response;
  EXPECT_EQ(body_memory::used(), 0U);
  worker.put("a", Sample{}.entry());
  EXPECT_EQ(body_memory::used(), kMiB);
  being_read.reset();
  EXPECT_TRUE(comes_true([] { return body_memory::used() == 0; }));
}

TEST(BodyMemory, PastItsAllowanceRefusesLargeBodiesAndShrinksTheTier) {
  Store store({.memory_bytes = 8 * kMiB}, std::nullopt);
  Worker worker(store);
  const Sample sample{.body = std::string(kMiB / 2, 'x')};
  body_memory::set_allowance(kMiB);
  const body_memory::Charge evicted(6 * kMiB);
  EXPECT_FALSE(body_memory::Charge().try_raise_to(kMiB));
  EXPECT_TRUE(body_memory::Charge().try_raise_to(body_memory::kUncountedBytes));
  for (int i = 0; i < 20; ++i) worker.put(std::to_string(i), sample.entry());
  EXPECT_THAT(store.usage().memory_bytes, AllOf(testing::Gt(kMiB), testing::Le(3 * kMiB)));
}

// What both tiers must do alike.
class EitherTier : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    if (GetParam()) server.emplace();
    store.emplace(StoreOptions{.memory_bytes = server ? 0 : 8 * kMiB, .max_entry_bytes = 1000},
                  server ? std::optional(server->options()) : std::nullopt);
    worker.emplace(*store);
    ASSERT_TRUE(comes_true([&] { return store->redis_problem().empty(); }));
  }

  Found find(std::string_view resource, std::string_view fields = "") {
    return server ? worker->in_redis(resource, fields).value() : worker->in_memory(resource, fields);
  }

  std::optional<RedisServer> server;
  std::optional<Store> store;
  std::optional<Worker> worker;
};

INSTANTIATE_TEST_SUITE_P(Store, EitherTier, testing::Bool(),
                         [](const auto& tier) { return tier.param ? "Redis" : "Memory"; });

TEST_P(EitherTier, FindsTheLatestEntryOfAVariant) {
  worker->put("a", Sample{.body = "old"}.entry());
  EXPECT_EQ(body_of(find("a").response), "old");
  worker->put("a", Sample{.body = "new"}.entry());
  worker->put("a", Sample{.body = "german"}.entry(), "Accept-Language: de");
  EXPECT_EQ(body_of(find("a").response), "new");
  EXPECT_EQ(body_of(find("a", "Accept-Language: de").response), "german");
  EXPECT_FALSE(find("a", "Accept-Language: fr").response);
  EXPECT_FALSE(find("b").response);
}

TEST_P(EitherTier, KeepsVariantsThatOnlyVaryTellsApart) {
  for (const char* fields : {"Foo: 1", "Foo: 2", ""}) worker->put("a", Sample{"Vary: Foo", fields, fields}.entry());
  for (const char* fields : {"Foo: 1", "Foo: 2", ""}) EXPECT_EQ(body_of(find("a", fields).response), fields);
  EXPECT_FALSE(find("a", "Foo: 3").response);
}

TEST_P(EitherTier, ANullEntryAndResponsesDisplaceEachOther) {
  worker->put("a", Sample{}.entry());
  worker->put("a", make_null_entry({}, kStamp, kThen), "Accept-Language: other");
  EXPECT_TRUE(find("a", "Accept-Language: any").null);
  EXPECT_FALSE(find("a").response);
  worker->put("a", Sample{}.entry());
  EXPECT_FALSE(find("a").null);
  EXPECT_TRUE(find("a").response);
}

TEST_P(EitherTier, CapsVariantsAndSizes) {
  const auto accept = [](std::size_t i) { return "Accept-Language: " + std::to_string(i); };
  for (std::size_t i = 0; i < 3 * kMaxVariants; ++i) worker->put("a", Sample{}.entry(), accept(i));
  std::size_t kept = 0;
  for (std::size_t i = 0; i < 3 * kMaxVariants; ++i) kept += find("a", accept(i)).response != nullptr;
  EXPECT_EQ(kept, kMaxVariants);
  EXPECT_TRUE(find("a", accept(3 * kMaxVariants - 1)).response);

  worker->put("large", Sample{.body = std::string(1001, 'x')}.entry());
  EXPECT_FALSE(find("large").response);
}

TEST_P(EitherTier, InvalidationAlsoStopsAFillInFlight) {
  for (const char* resource : {"a", "b"}) worker->put(resource, Sample{}.entry());
  worker->put("a", Sample{}.entry(), "Accept: x");
  ASSERT_TRUE(find("a").response);
  Worker(*store).invalidate("a", kThen + 10ms);
  EXPECT_FALSE(find("a").response);
  EXPECT_FALSE(find("a", "Accept: x").response);
  EXPECT_TRUE(find("b").response);

  worker->put("a", Sample{.time = kThen + 20ms, .delay = 15ms}.entry());
  EXPECT_FALSE(find("a").response);
  worker->put("a", Sample{.time = kThen + 20ms}.entry());
  EXPECT_TRUE(find("a").response);
}

std::size_t heap_in_use() {
  const auto heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

Key numbered_key(std::size_t number) {
  return {std::to_string(number) + "/variant", std::to_string(number).size()};
}

EntryPtr sized_entry(std::size_t size) {
  return make_json_entry(std::string(size, 'x'), {}, kStamp, kThen);
}

TEST(Memory, StaysWithinItsBudgetAsTheAllocatorCountsIt) {
  for (const std::size_t size : {1, 700, 100'000}) {
    Store store({.memory_bytes = 8 * kMiB, .max_entry_bytes = 100'000}, {});
    Worker worker(store);
    const std::size_t before = heap_in_use();
    worker.run([&](Tiers& tiers) {
      for (std::size_t i = 0; i < 30 * kMiB / (size + 500); ++i) tiers.put(numbered_key(i), sized_entry(size));
    });
    EXPECT_LE(store.usage().memory_bytes, 8 * kMiB);
    EXPECT_GT(store.usage().memory_bytes, 7 * kMiB);
    EXPECT_LE(heap_in_use(), before + 8 * kMiB + kMiB / 8) << size;
  }
}

TEST(Memory, LargeBodiesLiveInFilesThatCountTowardsTheBudgetAndAreClosed) {
  const auto open_files = [] { return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}); };
  const EntryPtr filed = for_many_hits(sized_entry(kMiB));
  ASSERT_TRUE(filed->body_file);
  EXPECT_EQ(filed->body, std::string(kMiB, 'x'));
  EXPECT_EQ(filed->stamp.clock, kStamp.clock);
  EXPECT_TRUE(filed->has_validator());
  EXPECT_FALSE(for_many_hits(sized_entry(1000))->body_file);

  Store store({.memory_bytes = 64 * kMiB}, {});
  Worker worker(store);
  const auto files_before = open_files();
  const EntryPtr large = sized_entry(kMiB / 4);
  worker.run([&](Tiers& tiers) {
    for (std::size_t i = 0; i < 1000; ++i) tiers.put(numbered_key(i), large);
  });
  EXPECT_LE(store.usage().memory_bytes, 64 * kMiB);
  EXPECT_LE(store.usage().memory_entries, 256U);
  EXPECT_LE(open_files() - files_before, 256);
}

TEST(Memory, AScanLeavesTheHotEntries) {
  Store store({.memory_bytes = 2 * kMiB}, {});
  Worker(store).run([](Tiers& tiers) {
    const http::Request request = request_with();
    const auto hits = [&](std::size_t first, std::size_t end) {
      std::size_t count = 0;
      for (std::size_t i = first; i < end; ++i) {
        if (tiers.find(numbered_key(i), request)) {
          ++count;
        } else {
          tiers.put(numbered_key(i), sized_entry(500));
        }
      }
      return count;
    };
    hits(0, 1000);
    ASSERT_EQ(hits(0, 1000), 1000U);
    hits(10'000, 50'000);
    EXPECT_EQ(hits(0, 1000), 1000U);

    // A new hot set, larger than the small queue, still takes over.
    for (int round = 0; round < 15; ++round) hits(2000, 3200);
    EXPECT_GT(hits(2000, 3200), 1100U);
  });
}

TEST(Memory, AFloodOfVariantsLeavesTheOneInUse) {
  Store store({}, {});
  Worker worker(store);
  worker.put("a", Sample{}.entry());
  ASSERT_TRUE(worker.in_memory("a").response);
  for (int i = 0; i < 500; ++i) worker.put("a", Sample{}.entry(), "Accept: " + std::to_string(i));
  EXPECT_TRUE(worker.in_memory("a").response);
}

TEST(Memory, AnIdleThreadLetsGoOfWhatWasRemoved) {
  Store store({}, {});
  Worker reader(store);
  Worker writer(store);
  writer.put("a", Sample{}.entry());
  const std::weak_ptr<const Entry> entry = reader.in_memory("a").response;
  ASSERT_FALSE(entry.expired());
  writer.put("a", Sample{}.entry());
  EXPECT_TRUE(comes_true([&] { return entry.expired(); }));
}

TEST(Memory, ASlowFillDoesNotReplaceALaterOne) {
  Store store({}, {});
  Worker worker(store);
  worker.put("a", make_null_entry({}, {7, 200}, kThen));
  worker.put("a", Sample{.stamp = {7, 100}}.entry());
  EXPECT_TRUE(worker.in_memory("a").null);
  worker.put("a", Sample{.body = "new lineage", .stamp = {8, 1}}.entry(), "Accept: x");
  worker.run([](Tiers& tiers) { EXPECT_EQ(body_of(tiers.find_any("a")), "new lineage"); });
}

TEST(Memory, AKeyThatIsAllResourceIsNeverTakenForItsNullEntry) {
  Store store({}, {});
  Worker(store).run([](Tiers& tiers) {
    const Key key{"a", 1};
    tiers.put(key, sized_entry(1));
    EXPECT_TRUE(tiers.find(key, request_with()));
    EXPECT_FALSE(tiers.find_null("a"));
    tiers.put(key, make_null_entry({}, kStamp, kThen));
    EXPECT_FALSE(tiers.find(key, request_with()));
    EXPECT_TRUE(tiers.find_null("a"));
  });
}

TEST(Memory, TombstonesHaveABoundOfTheirOwn) {
  Store store({.memory_bytes = 0, .tombstone_bytes = kMiB}, {});
  Worker(store).run([](Tiers& tiers) {
    for (std::size_t i = 0; i < 20'000; ++i) tiers.put(numbered_key(i), make_tombstone(kStamp, i, kThen));
    ASSERT_TRUE(tiers.find_tombstone("19999"));
    EXPECT_EQ(tiers.find_tombstone("19999")->filter_generation, 19'999U);
    EXPECT_FALSE(tiers.find_tombstone("0"));
  });
  EXPECT_THAT(store.usage().tombstones, AllOf(testing::Gt(1000U), testing::Lt(4000U)));
  EXPECT_EQ(store.usage().memory_entries, 0U);
}

TEST(Memory, ThreadsNeverSeeAnotherKeysEntry) {
  Store store({.memory_bytes = kMiB / 4}, {});
  const auto churn = [&](unsigned seed) {
    Worker(store).run([&](Tiers& tiers) {
      const http::Request request = request_with();
      std::mt19937 random(seed);
      for (int i = 0; i < 30'000; ++i) {
        const Key key = numbered_key(random() % 1000);
        if (const EntryPtr& entry = tiers.find(key, request)) {
          ASSERT_EQ(entry->body, key.text);
        } else {
          tiers.put(key, make_json_entry(key.text, {}, kStamp, wall_now()));
        }
        if (i % 50 == 0) tiers.invalidate(key.resource(), kStamp.lineage, wall_now());
      }
    });
  };
  auto other = std::async(std::launch::async, churn, 1);
  churn(2);
  other.get();
  EXPECT_LE(store.usage().memory_bytes, kMiB / 4);
}

TEST(Codec, KeepsEveryMember) {
  const EntryPtr entry =
      Sample{"ETag: \"a\"|Last-Modified: x|Vary: Foo|Age: 4|Cache-Control: max-age=9, stale-if-error=5"}.entry();
  const auto members = [](const Entry& e) {
    return std::tuple(e.kind, e.must_revalidate, e.status, e.stamp.lineage, e.stamp.clock, e.requested, e.born,
                      e.expires, e.stale_limit, e.stale_if_error, e.head, e.body, e.etag, e.last_modified, e.vary,
                      e.selection);
  };
  const Decoded decoded = decode(encode(*entry, 5, 1), 1);
  EXPECT_TRUE(members(*decoded.entry) == members(*entry));
  EXPECT_EQ(decoded.writer, 5U);
  EXPECT_FALSE(decode(encode(*entry, 5, 1), 2).entry);
}

TEST(Codec, DamageIsAMissAndForgeryStaysInBounds) {
  const std::string good = encode(*Sample{"ETag: \"a\"|Vary: Foo"}.entry(), 5, 1);
  std::mt19937 random(1);
  for (int i = 0; i < 20'000; ++i) {
    std::string bytes = good;
    for (auto flips = random() % 4; flips > 0; --flips) bytes[random() % bytes.size()] = static_cast<char>(random());
    if (random() % 4 == 0) bytes.resize(random() % (bytes.size() + 20));
    ASSERT_EQ(decode(bytes, 1).entry != nullptr, bytes == good);

    const std::uint64_t checksum = hash64(bytes, 1);
    const EntryPtr forged = decode(bytes + std::string(bytes_of(checksum)), 1).entry;
    if (!forged) continue;
    ASSERT_EQ(bytes[0], good[0]) << "an unknown version was read";
    ASSERT_FALSE(is_fresh(*forged, forged->stale_limit));
    for (const auto view : {forged->head, forged->body, forged->etag, forged->vary, forged->selection}) {
      ASSERT_LE(view.data() + view.size(), forged->storage.data() + forged->storage.size());
    }
  }
}

class SharedRedis : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_TRUE(comes_true([&] { return store.redis_problem().empty() && other_store.redis_problem().empty(); }));
  }

  RedisServer server;
  Store store{{}, server.options()};
  Store other_store{{}, server.options()};
  Worker worker{store};
  Worker other{other_store};
};

TEST_F(SharedRedis, ServesAnotherReplicaOfTheSameDatabaseAlone) {
  worker.put("a", Sample{}.entry());
  ASSERT_TRUE(worker.in_redis("a")->response);
  EXPECT_FALSE(other.in_redis("a", "", kStamp.lineage + 1)->response);
  const EntryPtr found = other.in_redis("a")->response;
  EXPECT_FALSE(other.in_memory("a").response);
  other.run([&](Tiers& tiers) { tiers.promote(key_of(request_with(), "a"), found); });
  EXPECT_EQ(body_of(other.in_memory("a").response), "0123456789");
}

TEST_F(SharedRedis, HoldsNoRequestTextAndNothingWithoutAnExpiry) {
  worker.put("secret-id", Sample{"Vary: Foo", "Foo: secret-token"}.entry(), "Accept: secret-type");
  worker.put("marked", make_uncacheable_marker(kStamp, kThen));
  worker.put("deleted", make_tombstone(kStamp, 1, kThen));
  worker.put("unstamped", Sample{.stamp = {}}.entry());
  worker.in_redis("a");
  const std::string key = server.cli("KEYS '*'");
  EXPECT_THAT(key, testing::MatchesRegex("bloomgate:entry:2:[0-9a-f]{40}"));
  EXPECT_THAT(server.cli("HGETALL " + key), AllOf(HasSubstr("0123456789"), Not(HasSubstr("secret"))));
  EXPECT_THAT(std::stoi(server.cli("TTL " + key)), AllOf(testing::Gt(0), testing::Le(60)));
}

TEST_F(SharedRedis, AnOlderCopyThatArrivesAfterAnInvalidationIsNotServed) {
  worker.invalidate("a", kThen);
  worker.in_redis("a");
  other.put("a", Sample{.time = kThen + 300ms}.entry());  // by a clock that may be ahead
  ASSERT_TRUE(other.in_redis("a")->response);
  EXPECT_FALSE(worker.in_redis("a")->response);
}

TEST_F(SharedRedis, ForeignValuesAreMisses) {
  worker.put("a", Sample{}.entry());
  worker.in_redis("a");
  const std::string key = server.cli("KEYS '*'");
  server.cli("EVAL \"redis.call('HSET', KEYS[1], 'null', redis.call('HVALS', KEYS[1])[1])\" 1 " + key);
  ASSERT_EQ(server.cli("HLEN " + key), "2");
  EXPECT_FALSE(worker.in_redis("a")->null);
  server.cli("SET " + key + " text");
  EXPECT_FALSE(worker.in_redis("a")->response);
}

TEST_F(SharedRedis, IsSkippedWhileDownAndUsedAgainAfter) {
  server.kill();
  ASSERT_TRUE(comes_true([&] { return !store.redis_problem().empty(); }));
  EXPECT_FALSE(worker.in_redis("a").has_value());
  worker.put("a", Sample{}.entry());
  EXPECT_TRUE(worker.in_memory("a").response);
  server.start();
  ASSERT_TRUE(comes_true([&] { return store.redis_problem().empty(); }));
  worker.put("a", Sample{}.entry());
  EXPECT_TRUE(worker.in_redis("a")->response);
}

TEST_F(SharedRedis, SaysWhenItIsFullAndStillReads) {
  worker.put("a", Sample{}.entry());
  worker.in_redis("a");
  server.cli("CONFIG SET maxmemory 1");
  worker.put("b", make_null_entry({}, kStamp, kThen));
  EXPECT_FALSE(worker.in_redis("b")->null);
  EXPECT_THAT(store.redis_problem(), HasSubstr("OOM"));
  EXPECT_TRUE(worker.in_redis("a")->response);
}

}  // namespace
}  // namespace bloomgate::cache
