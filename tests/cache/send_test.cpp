#include "cache/send.hpp"

#include <gtest/gtest.h>

#include "http/blocking_client.hpp"
#include "http/server.hpp"
#include "messages.hpp"
#include "support/loop_thread.hpp"

namespace bloomgate::cache {
namespace {

// A real server that answers every request from one entry.
class Sender final : http::Server::Handler {
 public:
  Sender(EntryPtr entry, WallTime now, Provenance provenance)
      : entry_(std::move(entry)), now_(now), provenance_(provenance) {
    thread_.run([this] {
      server_.emplace(thread_.loop(), static_cast<Handler&>(*this), http::ServerLimits{}, connections_);
      listener_.emplace(thread_.loop(), socket_,
                        [this](const net::Accepted& accepted) { server_->serve(accepted, nullptr); });
    });
  }
  ~Sender() {
    thread_.run([this] {
      listener_.reset();
      server_.reset();
    });
  }

  http::BlockingResult ask(std::string_view fields, std::string_view method = "GET") {
    return http::send_and_wait({.origins = {{{"127.0.0.1", net::port_of(socket_)}}}}, method, "/",
                               response_with(fields).fields);
  }

 private:
  void on_request(http::Exchange& exchange) override {
    send(entry_, exchange, "Cache-Status: test\r\n", now_, provenance_);
  }

  EntryPtr entry_;
  WallTime now_;
  Provenance provenance_;
  std::atomic<std::size_t> connections_{0};
  net::SharedDescriptor socket_ = net::listen_on({"127.0.0.1", 0});
  test::LoopThread thread_;
  std::optional<http::Server> server_;
  std::optional<net::Listener> listener_;
};

http::BlockingResult ask(const EntryPtr& entry, std::string_view fields, std::string_view method = "GET") {
  return Sender(entry, kThen + 7500ms, Provenance::stored).ask(fields, method);
}

const std::string kModified = "Sat, 05 Nov 1994 08:49:37 GMT";
const std::string kEarlier = "Fri, 04 Nov 1994 08:49:37 GMT";

EntryPtr full_entry() {
  return Sample{
      "Content-Type: text/plain|ETag: \"a,b\"|Cache-Control: max-age=99|Age: 3|Vary: Origin|"
      "Access-Control-Allow-Origin: *|Last-Modified: " +
      kModified}
      .entry();
}

TEST(Send, AddsAgeAndTheCallersFields) {
  const auto sent = ask(full_entry(), "");
  EXPECT_EQ(sent.response.fields.joined("age"), "10");
  EXPECT_EQ(sent.response.fields.joined("cache-status"), "test");
  EXPECT_EQ(sent.body, "0123456789");
  EXPECT_FALSE(Sender(Sample{}.entry(), kThen + 5ms, Provenance::first_hand).ask("").response.fields.has("age"));
}

TEST(Send, ALargeBodyArrivesWholeAndHeadGetsItsLength) {
  const Sample sample{.body = std::string(3'000'000, 'x') + "end"};
  EXPECT_TRUE(ask(sample.entry(), "").body == sample.body);
  const auto head = ask(sample.entry(), "", "HEAD");
  EXPECT_EQ(head.response.fields.joined("content-length"), "3000003");
  EXPECT_EQ(head.body, "");
}

TEST(Send, AppliesConditionsInOrder) {
  const std::pair<std::string, int> cases[] = {
      {"If-None-Match: \"a,b\"", 304},
      {"If-None-Match: \"x\", W/\"a,b\"", 304},
      {"If-None-Match: \"x\"|If-None-Match: \"a,b\"", 304},
      {"If-None-Match: *", 304},
      {"If-None-Match: \"a\"", 200},
      {"If-None-Match: \"x\"|If-Modified-Since: " + kModified, 200},
      {"If-None-Match: \"a,b\"|If-Modified-Since: " + kEarlier, 304},
      {"If-None-Match: \"a,b\"|Range: bytes=0-1", 304},
      {"If-Modified-Since: " + kModified, 304},
      {"If-Modified-Since: Saturday, 05-Nov-94 08:49:37 GMT", 304},
      {"If-Modified-Since: " + kEarlier, 200},
      {"If-Modified-Since: tomorrow", 200},
      {"If-Match: \"a,b\"|If-Unmodified-Since: " + kEarlier, 200},
      {"If-Match: W/\"a,b\"", 412},
      {"If-Match: \"x\"|If-None-Match: *", 412},
      {"If-Unmodified-Since: " + kModified, 200},
      {"If-Unmodified-Since: " + kEarlier, 412},
      {"Range: bytes=0-1|If-Range: \"a,b\"", 206},
      {"Range: bytes=0-1|If-Range: W/\"a,b\"", 200},
      {"Range: bytes=0-1|If-Range: " + kModified, 206},
      {"Range: bytes=99-|If-Range: " + kEarlier, 200},
  };
  for (const auto& [fields, status] : cases) EXPECT_EQ(ask(full_entry(), fields).response.status, status) << fields;
}

TEST(Send, WithoutLastModifiedOnlyALaterDateShowsThatTheClientHasIt) {
  EXPECT_EQ(ask(Sample{}.entry(), "If-Modified-Since: Sun, 06 Nov 1994 08:49:37 GMT").response.status, 200);
  EXPECT_EQ(ask(Sample{}.entry(), "If-Modified-Since: Sun, 06 Nov 1994 08:49:38 GMT").response.status, 304);
}

TEST(Send, A304KeepsWhatACacheOrBrowserNeeds) {
  const auto sent = ask(full_entry(), "If-None-Match: *");
  for (const char* name : {"etag", "cache-control", "date", "vary", "age", "access-control-allow-origin"}) {
    EXPECT_TRUE(sent.response.fields.has(name)) << name;
  }
  EXPECT_FALSE(sent.response.fields.has("content-type"));
  EXPECT_EQ(sent.body, "");
}

TEST(Send, ServesOneByteRange) {
  const struct {
    const char* range;
    int status;
    const char *content_range, *body;
  } cases[] = {
      {"bytes=2-4", 206, "bytes 2-4/10", "234"},
      {"BYTES=7-", 206, "bytes 7-9/10", "789"},
      {"bytes=-2", 206, "bytes 8-9/10", "89"},
      {"bytes=-50", 206, "bytes 0-9/10", "0123456789"},
      {"bytes=9-99999999999999999999999", 206, "bytes 9-9/10", "9"},
      {"bytes=10-", 416, "bytes */10", ""},
      {"bytes=99999999999999999999999-", 416, "bytes */10", ""},
      {"bytes=-0", 416, "bytes */10", ""},
      {"bytes=4-2", 200, "", "0123456789"},
      {"bytes=0-1,4-5", 200, "", "0123456789"},
      {"bytes=-", 200, "", "0123456789"},
      {"bytes=3", 200, "", "0123456789"},
      {"items=0-1", 200, "", "0123456789"},
  };
  for (const auto& [range, status, content_range, body] : cases) {
    const auto sent = ask(full_entry(), std::string("Range: ") + range);
    EXPECT_EQ(sent.response.status, status) << range;
    EXPECT_EQ(sent.response.fields.joined("content-range"), content_range) << range;
    EXPECT_EQ(sent.response.fields.has("cache-control"), status != 416) << range;
    EXPECT_EQ(sent.body, body) << range;
  }
}

TEST(Send, LeavesConditionsAsideWhereTheyDoNotApply) {
  EXPECT_EQ(ask(full_entry(), "Range: bytes=0-1", "HEAD").response.status, 200);
  EXPECT_EQ(ask(Sample{"Accept-Ranges: none"}.entry(), "Range: bytes=0-1").response.status, 200);
  EXPECT_EQ(ask(Sample{.status = 410}.entry(), "If-None-Match: *|Range: bytes=0-1").response.status, 410);
}

TEST(Send, JsonHasATagThatFollowsItsContent) {
  const EntryPtr entry = make_json_entry("{\"a\":1}", {}, kStamp, kThen);
  EXPECT_EQ(ask(entry, "").response.fields.joined("content-type"), "application/json");
  const std::string condition = "If-None-Match: " + std::string(entry->etag);
  EXPECT_EQ(ask(make_json_entry("{\"a\":1}", {}, kStamp, kThen), condition).response.status, 304);
  EXPECT_EQ(ask(make_json_entry("{\"a\":2}", {}, kStamp, kThen), condition).body, "{\"a\":2}");
}

}  // namespace
}  // namespace bloomgate::cache
