#include <gmock/gmock.h>

#include <future>
#include <random>

#include "cache/codec.hpp"
#include "cache/compressor.hpp"
#include "cache/memory_tier.hpp"
#include "messages.hpp"

namespace bloomgate::cache {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

constexpr std::size_t kMiB = 1 << 20;

std::string noise(std::size_t size, unsigned alphabet) {
  std::mt19937 random(1);
  std::string text(size, '\0');
  for (char& c : text) c = static_cast<char>(random() % alphabet);
  return text;
}

Sample sample_with(const std::string& fields = "", std::string body = std::string(1000, 'x')) {
  Sample sample{.response = "Content-Type: application/json|" + fields, .body = std::move(body)};
  sample.policy.compress = true;
  return sample;
}

void add_copy(const EntryPtr& entry, Coding coding, std::string_view compressed) {
  entry->copies->settle(coding, make_compressed_copy(*entry, coding, compressed));
}

TEST(Compression, FollowsTheRequest) {
  const EntryPtr entry = sample_with("ETag: \"a\"").entry();
  const std::pair<std::string, std::string_view> cases[] = {
      {"gzip, deflate, br, zstd", "br"},
      {"GZIP,zstd", "zstd"},
      {"br;q=0.5, gzip", "gzip"},
      {"br;q=0|Accept-Encoding: gzip;q=0.1", "gzip"},
      {"*", "gzip"},
      {"gzip;q=0, *", ""},
      {"gzip;q=0.5, identity", ""},
      {"gzip;q=many", ""},
      {"deflate", ""},
      {"", ""},
      {"gzip|Cache-Control: max-age=5, no-transform", ""},
      {"gzip|Range: bytes=0-1", ""},
      {"gzip|Range: bytes=0-1|If-Range: \"a\"", ""},
      {"gzip|Range: bytes=0-1|If-Range: W/\"a\"", "gzip"},
  };
  for (const auto& [fields, name] : cases) {
    const auto coding = coding_for(*entry, request_with("Accept-Encoding: " + fields).fields);
    EXPECT_EQ(coding ? name_of(*coding) : "", name) << fields;
  }
}

TEST(Compression, LeavesSomeAnswersAlone) {
  std::vector<Sample> samples(4, sample_with());
  samples[0].policy.compress = false;
  samples[1].status = 404;
  samples[2].body.resize(255);
  samples[3].response = "Content-Type: image/png";
  for (const char* fields : {"Cache-Control: public, No-Transform", "CDN-Cache-Control: no-transform",
                             "Content-Encoding: gzip", "Content-Digest: sha-256=:a:"}) {
    samples.push_back(sample_with(fields));
  }
  for (const Sample& sample : samples) {
    EXPECT_FALSE(sample.entry()->copies) << sample.response;
    EXPECT_THAT(sample.entry()->head, Not(HasSubstr("Vary")));
  }
  for (const Coding coding : kCodings) EXPECT_EQ(compress(coding, noise(1000, 256)), "");
}

TEST(Compression, CopiesOutliveRevalidationUnlessItForbidsThem) {
  const EntryPtr old = sample_with("ETag: \"a\"|Vary: Origin").entry();
  add_copy(old, Coding::gzip, "zipped");
  const EntryPtr entry = sample_with("Cache-Control: max-age=7").refreshing(old).entry;
  const EntryPtr& copy = entry->copies->find(Coding::gzip);
  EXPECT_EQ(copy->body, "zipped");
  EXPECT_THAT(copy->head, AllOf(HasSubstr("max-age=7"), HasSubstr("ETag: W/\"a\""), HasSubstr("Vary: Origin")));
  EXPECT_EQ(copy->head.find("Accept-Encoding"), copy->head.rfind("Accept-Encoding"));
  EXPECT_FALSE(sample_with("Cache-Control: no-transform").refreshing(old).entry->copies);
}

TEST(Compression, CopiesAreEncodedWithTheirEntry) {
  const EntryPtr entry = for_many_hits(sample_with("", std::string(100'000, 'x')).entry());
  add_copy(entry, Coding::gzip, "zipped");
  add_copy(entry, Coding::zstd, "");
  const std::string bytes = encode(*entry, 5, 1);
  const EntryPtr decoded = decode(bytes, 1).entry;
  EXPECT_TRUE(decoded->body == entry->body);
  EXPECT_EQ(decoded->copies->find(Coding::gzip)->storage, entry->copies->find(Coding::gzip)->storage);
  EXPECT_TRUE(decoded->copies->is_settled(Coding::zstd) && !decoded->copies->find(Coding::zstd));
  EXPECT_FALSE(decoded->copies->is_settled(Coding::brotli));
  EXPECT_TRUE(encode(*decoded, 5, 1) == bytes);
}

TEST(Compression, CopiesCountOnceTowardsTheMemoryTier) {
  const std::size_t used = body_memory::used();
  {
    MemoryTier tier(kMiB, kMiB / 4);
    for (const char* resource : {"a", "b", "c", "d"}) {
      const EntryPtr entry = sample_with("", std::string(200'000, 'x')).entry();
      tier.put(Place::of(resource), entry);
      add_copy(entry, Coding::gzip, std::string(100'000, 'z'));
      tier.recount(resource, *entry);
    }
    EXPECT_EQ(tier.entries(), 3U);
    EXPECT_THAT(tier.bytes(), AllOf(testing::Gt(900'000U), testing::Le(kMiB)));
    EXPECT_EQ(body_memory::used(), used);
  }
  EXPECT_EQ(body_memory::used(), used);
}

// Its one thread is held in a callback until release().
class HeldCompressor : public testing::Test {
 protected:
  void SetUp() override {
    body_memory::set_allowance(64 * kMiB);
    ASSERT_TRUE(compressor.submit(sample_with().entry(), Coding::gzip, [this](bool) {
      held_.set_value();
      released_.get_future().wait();
    }));
    held_.get_future().wait();
  }

  void release() { released_.set_value(); }
  bool submit(std::size_t size) {
    return compressor.submit(sample_with("", std::string(size, 'x')).entry(), Coding::zstd, [](bool) {});
  }

 private:
  std::promise<void> held_;
  std::promise<void> released_;

 protected:
  Compressor compressor{1};
};

TEST_F(HeldCompressor, CallersShareAJob) {
  const EntryPtr entry = sample_with().entry();
  const auto told = std::make_shared<std::array<std::promise<bool>, 2>>();
  for (auto& promise : *told) {
    EXPECT_TRUE(
        compressor.submit(entry, Coding::brotli, [told, &promise](bool is_first) { promise.set_value(is_first); }));
  }
  release();
  EXPECT_TRUE(told->at(0).get_future().get());
  EXPECT_FALSE(told->at(1).get_future().get());
  EXPECT_EQ(entry->copies->find(Coding::brotli)->content_encoding, "br");
  EXPECT_FALSE(compressor.submit(entry, Coding::brotli, {}));
}

TEST_F(HeldCompressor, RefusesTooManyJobs) {
  for (std::size_t i = 0; i < Compressor::kMaxJobs; ++i) EXPECT_TRUE(submit(300));
  EXPECT_FALSE(submit(300));
  release();
}

TEST_F(HeldCompressor, RefusesTooManyBytes) {
  EXPECT_TRUE(submit(Compressor::kMaxBytes - 500));
  EXPECT_FALSE(submit(501));
  EXPECT_TRUE(submit(500));
  release();
}

TEST_F(HeldCompressor, RefusesWhenBodiesHaveNoRoom) {
  const body_memory::Charge others(61 * kMiB);
  EXPECT_FALSE(submit(2 * kMiB));
  EXPECT_TRUE(submit(kMiB));
  release();
}

}  // namespace
}  // namespace bloomgate::cache
