#include <gtest/gtest.h>

#include <random>
#include <set>

#include "messages.hpp"

namespace bloomgate::cache {
namespace {

Inspection inspect_fields(std::string_view fields, const Policy& policy = {}) {
  static http::Request request;  // the result points into it
  request = request_with(fields);
  Key key;
  return inspect(request, {}, policy, "r", key);
}

TEST(Request, BypassesUnlessEveryHeaderIsKnown) {
  const struct {
    const char* fields;
    Bypass bypass;
    const char* header;
  } cases[] = {
      {"user-agent: x|Sec-Fetch-Mode: cors|TRACEPARENT: 1|X-Forwarded-For: 1.2.3.4|Range: bytes=0-", Bypass::none, ""},
      {"Connection: Keep-Alive|Content-Length: 0|Cache-Control: no-cache", Bypass::none, ""},
      {"X-Api-Key: k|authorization: Bearer t|Cookie: a=b", Bypass::authorization, "authorization"},
      {"Cookie: a=b", Bypass::cookie, "Cookie"},
      {"X-Api-Key: k|X-Other: 1", Bypass::header, "X-Api-Key"},
      {"X-Forwarded-User: ann", Bypass::header, "X-Forwarded-User"},
      {"Sec-Token: t", Bypass::header, "Sec-Token"},
      {"User_Agent: x", Bypass::header, "User_Agent"},
      {"Accept-Language: de|Connection: close, Accept-Language", Bypass::header, "Connection"},
      {"Content-Length: 3", Bypass::body, ""},
      {"Cache-Control: max-age=5, No-Store", Bypass::no_store, "Cache-Control"},
      {"If-Match: \"a\"", Bypass::precondition, "If-Match"},
  };
  for (const auto& [fields, bypass, header] : cases) {
    const Inspection result = inspect_fields(fields);
    EXPECT_EQ(name_of(result.bypass), name_of(bypass)) << fields;
    EXPECT_EQ(result.header, header) << fields;
  }
}

TEST(Request, CredentialsAreIgnoredOnlyByName) {
  EXPECT_EQ(inspect_fields("X-Api-Key: k", plain_policy()).bypass, Bypass::none);
  EXPECT_EQ(inspect_fields("Cookie: a", plain_policy()).bypass, Bypass::cookie);
  EXPECT_EQ(inspect_fields("Authorization: a", plain_policy()).bypass, Bypass::authorization);
  EXPECT_EQ(inspect_fields("Cookie: a", {.ignore_headers = {"COOKIE"}}).bypass, Bypass::none);
  EXPECT_EQ(inspect_fields("Authorization: a", {.key_headers = {"authorization"}}).bypass, Bypass::none);
}

TEST(Key, DiffersWithAllThatCanChangeTheAnswer) {
  const Policy policy{.ignore_headers = {"Accept", "X-A"},
                      .key_headers = {"Accept", "Accept-Encoding", "X-A", "X-AB", "User-Agent"}};
  std::set<std::string> keys;
  for (const char* fields : {"",
                             "Accept: a",
                             "Accept:",
                             "Accept: a|Accept: b",
                             "Accept: ab",
                             "Accept-Encoding: a",
                             "Accept-Language: a",
                             "Origin: a",
                             "X-A: b1",
                             "X-AB: 1",
                             "X-A: 1",
                             "User-Agent: a",
                             "X-Forwarded-Host: a",
                             "X-Forwarded-Proto: a",
                             "X-Forwarded-Port: 1",
                             "Forwarded: for=a;host=a",
                             "Forwarded: for=a;host=b",
                             "Forwarded: host=\"a;for=b;\"",
                             "Forwarded: host=\"a;for=c;\"",
                             "Forwarded: for=a host=c"}) {
    EXPECT_TRUE(keys.insert(key_of(request_with(fields), "r", policy, {.trusted = true}).text).second) << fields;
  }
  EXPECT_TRUE(keys.insert(key_of(request_with(), "r", policy, {.secure = true, .trusted = true}).text).second);
  EXPECT_TRUE(keys.insert(key_of(request_with(), "s", policy).text).second);
  EXPECT_TRUE(keys.insert(key_of(request_with("", "GET /p/1?a"), "r", policy).text).second);
  EXPECT_TRUE(keys.insert(key_of(*http::parse_request("GET /p/1 HTTP/1.1\r\nHost: other\r\n\r\n")).text).second);
}

TEST(Key, IgnoresWhatCannotChangeIt) {
  const auto text = [](const char* fields, bool trusted = false) {
    return key_of(request_with(fields), "r", {}, {.trusted = trusted}).text;
  };
  EXPECT_EQ(text("ACCEPT: a|Referer: x|X-Forwarded-Host: evil|Forwarded: host=evil|If-None-Match: *"),
            text("Accept: a"));
  EXPECT_EQ(text("Forwarded: for=\"[::1]:80\";proto=https", true), text("Forwarded: for=10.0.0.1;proto=https", true));
  EXPECT_EQ(key_of(request_with("", "HEAD /p/1")).text, text(""));
  EXPECT_EQ(key_of(request_with(), "resource").resource(), "resource");
}

TEST(Key, ByAddressCannotBeClaimedWithAHeader) {
  const Policy policy{.key_headers = {"X-Forwarded-For"}};
  const auto text = [&](const char* fields, const char* peer) {
    return key_of(request_with(fields), "r", policy, {.address = peer}).text;
  };
  EXPECT_EQ(text("", "10.0.0.1"), text("", "10.0.0.1"));
  EXPECT_NE(text("", "10.0.0.1"), text("", "10.0.0.2"));
  EXPECT_NE(text("X-Forwarded-For: 1.1.1.1", "10.0.0.1"), text("X-Forwarded-For: 1.1.1.1", "10.0.0.2"));
}

TEST(Fill, AsksForTheWholeResponseWithOnlyItsOwnValidators) {
  const auto request = request_with("Accept: a|Range: bytes=0-1|If-None-Match: \"x\"|Pragma: no-cache|If-Range: x");
  EXPECT_EQ(FillRequest(request, {}).fields.size(), 2U);
  const EntryPtr old = Sample{"ETag: \"v\"|Last-Modified: Sat, 05 Nov 1994 08:49:37 GMT"}.entry();
  const http::Fields fields = FillRequest(request, {}, old.get()).fields;
  EXPECT_EQ(fields.joined("if-none-match"), "\"v\"");
  EXPECT_EQ(fields.joined("if-modified-since"), "Sat, 05 Nov 1994 08:49:37 GMT");
}

TEST(Response, IsRefusedForTheRightReason) {
  const struct {
    const char* fields;
    int status;
    Refusal refusal;
  } cases[] = {
      {"", 200, Refusal::none},
      {"Cache-Control: max-age=60, No-StOrE", 200, Refusal::no_store},
      {"Cache-Control: max-age=60|Cache-Control: private", 200, Refusal::is_private},
      {"Cache-Control: private=\"X-A, X-B\", max-age=60", 200, Refusal::is_private},
      {"Cache-Control: a=\"open, private", 200, Refusal::is_private},
      {"Cache-Control: private; max-age=60", 200, Refusal::is_private},
      {"Cache-Control: a=\"b, private, c\\\", no-store\"", 200, Refusal::none},
      {"Cache-Control: public, max-age=60|Set-Cookie: a=b", 200, Refusal::set_cookie},
      {"Vary: *", 200, Refusal::vary_all},
      {"Vary: Foo|Vary: , *", 200, Refusal::vary_all},
      {"Vary: X-Forwarded-For", 200, Refusal::vary_all},
      {"", 404, Refusal::status},
      {"Cache-Control: public", 500, Refusal::status},
      {"Cache-Control: max-age=60", 301, Refusal::none},
      {"Cache-Control: max-age=60", 599, Refusal::none},
      {"Cache-Control: max-age=60, must-understand", 599, Refusal::status},
      {"Cache-Control: max-age=60", 206, Refusal::status},
      {"Cache-Control: max-age=60", 304, Refusal::status},
      {"Cache-Control: max-age=60", 429, Refusal::status},
      {"Cache-Control: no-cache", 200, Refusal::never_usable},
      {"Cache-Control: no-cache|ETag: \"a\"", 200, Refusal::none},
      {"Cache-Control: max-age=0, stale-if-error=60", 200, Refusal::none},
      {"Content-Type: Text/Event-Stream ; charset=utf-8|Cache-Control: max-age=60", 200, Refusal::stream},
      {"Content-Type: application/x-ndjson|Transfer-Encoding: chunked", 200, Refusal::stream},
      {"Content-Type: application/x-ndjson|Content-Length: 10", 200, Refusal::none},
      {"Content-Type: text/html|X-Accel-Buffering: no", 200, Refusal::stream},
  };
  for (const auto& [fields, status, refusal] : cases) {
    EXPECT_EQ(name_of(Sample{.response = fields, .status = status}.refusal()), name_of(refusal)) << fields;
  }
}

TEST(Response, ToIgnoredCredentialsIsSharedOnlyIfTheOriginAllows) {
  Sample sample{"Cache-Control: max-age=60", "Authorization: t"};
  sample.policy = {.key_headers = {"Authorization"}};
  EXPECT_EQ(sample.refusal(), Refusal::none);
  sample.policy = {.ignore_headers = {"Authorization"}};
  EXPECT_EQ(sample.refusal(), Refusal::authorization);
  sample.response += ", public";
  EXPECT_EQ(sample.refusal(), Refusal::none);
}

TEST(Response, OverridePrivateCoversRailsDefaultAlone) {
  Sample sample{"Cache-Control: max-age=0, private, must-revalidate"};
  EXPECT_EQ(sample.refusal(), Refusal::is_private);
  sample.policy.override_private = true;
  EXPECT_EQ(sample.refusal(), Refusal::none);
  EXPECT_TRUE(is_fresh(*sample.entry(), kThen + 50s));
  for (const char* deliberate : {"private", "private, max-age=60", "private, max-age=0, no-cache"}) {
    sample.response = std::string("Cache-Control: ") + deliberate;
    EXPECT_EQ(sample.refusal(), Refusal::is_private) << deliberate;
  }
}

TEST(Response, KeepsEndToEndFieldsInOrder) {
  const Sample sample{"B: 1|Connection: X-Hop|X-Hop: 1|Keep-Alive: 5|A: 2|Age: 3|Content-Length: 10|B: 3"};
  EXPECT_EQ(sample.entry()->head,
            "HTTP/1.1 200 Fine\r\nB: 1\r\nA: 2\r\nB: 3\r\nDate: Sun, 06 Nov 1994 08:49:37 GMT\r\n");
}

TEST(Freshness, LastsAsLongAsRfc9111Says) {
  constexpr std::int64_t kOverflow = std::int64_t{1} << 31;
  const std::pair<const char*, std::int64_t> cases[] = {
      {"Cache-Control: max-age=100", 100},
      {"Cache-Control: foo, MaX-aGe=00100", 100},
      {"Cache-Control: max-age=\"100\"", 100},
      {"Cache-Control: max-age=100, s-maxage=5", 5},
      {"Cache-Control: s-maxage=500|Cache-Control: max-age=5", 500},
      {"Cache-Control: max-age=100, max-age=5", 100},
      {"Cache-Control: x=\"max-age=100\", max-age=5", 5},
      {"Cache-Control: max-age=99999999999999999999999", kOverflow},
      {"Cache-Control: max-age=-100", 0},
      {"Cache-Control: max-age='100'", 0},
      {"Cache-Control: max-age=100a", 0},
      {"Cache-Control: max-age=100.0", 0},
      {"Cache-Control: max-age =100", 0},
      {"Cache-Control: max-age", 0},
      {"Cache-Control: max-age=100, no-cache", 0},
      {"Cache-Control: max-age=100, no-cache=\"X-A\"", 0},
      {"Cache-Control: max-age=100|Pragma: no-cache", 100},
      {"Pragma: no-cache", 0},
      {"Cache-Control: max-age=100|Expires: 0", 100},
      {"Cache-Control: max-age=0|Expires: Sun, 06 Nov 1994 08:50:37 GMT", 0},
      {"Expires: Sun, 06 Nov 1994 08:50:37 GMT", 60},
      {"Expires: Sunday, 06-Nov-94 08:50:37 GMT", 60},
      {"Expires: Sun Nov  6 08:50:37 1994", 60},
      {"Expires: Sun, 06 Nov 1994 08:50:37 GMT|Date: foo", 60},
      {"Expires: Sun, 06 Nov 1994 08:50:37 GMT|Date: Sun, 06 Nov 1994 08:50:27 GMT", 10},
      {"Expires: Sun, 06 Nov 1994 08:50:37 GMT|Date: Sun, 06 Nov 1994 08:51:37 GMT", 0},
      {"Expires: Sun, 06 Nov 1994 08:50:37 GMT|Age: 20", 40},
      {"Expires: Fri, 31 Dec 9999 23:59:59 GMT", kOverflow},
      {"Expires: 0", 0},
      {"Expires:", 0},
      {"Expires: Sun, 06 Nov 1994 08:50:37 UTC", 0},
      {"Expires: Sun, 06 Nov 94 08:50:37 GMT", 0},
      {"Expires: Sun 06 Nov 1994 08:50:37 GMT", 0},
      {"Expires: Sun, 06 Nov 1994 08:50:37 GMT|Expires: Sun, 06 Nov 1994 08:50:38 GMT", 0},
      {"Cache-Control: max-age=100|Date: Sun, 06 Nov 1994 08:49:07 GMT", 70},
      {"Cache-Control: max-age=100|Date: Mon, 01 Jan 0001 00:00:00 GMT", 0},
      {"Cache-Control: max-age=100|Age: 30", 70},
      {"Cache-Control: max-age=100|Age: 30, 0", 70},
      {"Cache-Control: max-age=100|Age: 0|Age: 7200", 100},
      {"Cache-Control: max-age=100|Age: abc", 100},
      {"Cache-Control: max-age=100|Age: -7200", 100},
      {"Cache-Control: max-age=100|Age: 7200.0", 100},
      {"Cache-Control: max-age=100|Age: 2147483649", 0},
  };
  for (const auto& [fields, seconds] : cases) {
    const EntryPtr entry = Sample{fields}.entry();
    const WallTime end = kThen + std::chrono::seconds(seconds);
    EXPECT_FALSE(is_fresh(*entry, end)) << fields;
    EXPECT_TRUE(seconds == 0 || is_fresh(*entry, end - 1ms)) << fields;
  }
}

TEST(Freshness, CountsTheTimeThatTheOriginTook) {
  EXPECT_EQ((Sample{.response = "Cache-Control: max-age=100|Age: 10", .delay = 5s}.entry()->expires), kThen + 85s);
}

TEST(Freshness, TheRoutesLifetimesHaveJitterAndIgnoreTheOriginsClock) {
  std::set<WallTime> ends;
  for (int i = 0; i < 50; ++i) {
    const EntryPtr entry = Sample{"Date: Sat, 05 Nov 1994 08:49:37 GMT"}.entry();
    EXPECT_TRUE(is_fresh(*entry, kThen + 53s) && !is_fresh(*entry, kThen + 60s));
    const EntryPtr null = make_null_entry({}, kStamp, kThen);
    EXPECT_TRUE(is_fresh(*null, kThen + 26s) && !is_fresh(*null, kThen + 30s));
    ends.insert(entry->expires);
  }
  EXPECT_GT(ends.size(), 40U);
  EXPECT_TRUE(is_fresh(*make_tombstone(kStamp, 1, kThen), kThen + 24h * 10'000));
}

TEST(Freshness, TheCapHoldsAgainstOriginAndClient) {
  const Policy policy{.max_lifetime = 5s};
  for (const EntryPtr& entry : {Sample{.response = "Cache-Control: max-age=100", .policy = policy}.entry(),
                                make_json_entry("{}", policy, kStamp, kThen), make_null_entry(policy, kStamp, kThen)}) {
    EXPECT_TRUE(is_fresh(*entry, kThen + 4s));
    EXPECT_FALSE(is_fresh(*entry, kThen + 5s, {.max_stale = 1h}));
  }
}

TEST(Freshness, FollowsTheRequestsDirectives) {
  const struct {
    const char* request;
    const char* response;
    Duration age;
    bool fresh;
  } cases[] = {
      {"Cache-Control: no-cache", "max-age=100", 0s, false},
      {"Pragma: no-cache", "max-age=100", 0s, false},
      {"Pragma: no-cache|Cache-Control: foo", "max-age=100", 0s, true},
      {"Cache-Control: max-age=0", "max-age=100", 0s, false},
      {"Cache-Control: max-age=10", "max-age=100", 9s, true},
      {"Cache-Control: max-age=10", "max-age=100", 11s, false},
      {"Cache-Control: min-fresh=50", "max-age=100", 49s, true},
      {"Cache-Control: min-fresh=50", "max-age=100", 51s, false},
      {"Cache-Control: max-stale=50", "max-age=100", 149s, true},
      {"Cache-Control: max-stale=50", "max-age=100", 151s, false},
      {"Cache-Control: max-stale", "max-age=100", 24h, true},
      {"Cache-Control: max-stale", "max-age=100, must-revalidate", 101s, false},
      {"Cache-Control: max-stale", "s-maxage=100", 101s, false},
  };
  for (const auto& [request, response, age, fresh] : cases) {
    const EntryPtr entry = Sample{std::string("Cache-Control: ") + response}.entry();
    EXPECT_EQ(is_fresh(*entry, kThen + age, inspect_fields(request).directives), fresh) << request << ", " << response;
  }
  EXPECT_TRUE(inspect_fields("Cache-Control: only-if-cached").directives.only_if_cached);
  EXPECT_TRUE(is_fresh(*make_null_entry({}, kStamp, kThen), kThen, {.no_cache = true}));
}

TEST(StaleIfError, NeedsLeaveFromTheRouteOrTheOrigin) {
  const struct {
    const char* control;
    Duration route, age;
    bool usable;
  } cases[] = {
      {"max-age=10", 0s, 5s, false},
      {"max-age=10", 20s, 29s, true},
      {"max-age=10", 20s, 30s, false},
      {"max-age=10, stale-if-error=50", 20s, 59s, true},
      {"max-age=10, stale-if-error=50", 0s, 60s, false},
      {"max-age=10, must-revalidate", 20s, 11s, false},
      {"max-age=10, proxy-revalidate", 20s, 11s, false},
      {"s-maxage=10", 20s, 11s, false},
      {"no-cache", 20s, 1s, false},
  };
  for (const auto& [control, route, age, usable] : cases) {
    const Sample sample{.response = std::string("Cache-Control: ") + control, .policy = {.stale_if_error = route}};
    EXPECT_EQ(may_replace_error(*sample.entry(), sample.policy, kThen + age), usable) << control;
  }
  const Policy generous{.stale_if_error = 1h};
  EXPECT_FALSE(may_replace_error(*make_null_entry(generous, kStamp, kThen), generous, kThen));
  EXPECT_FALSE(may_replace_error(*Sample{.response = "Expires: 0", .status = 404}.entry(), generous, kThen));
}

TEST(Vary, ComparesTheHeadersThatTheKeyLacks) {
  const struct {
    const char *vary, *first, *second;
    bool matches;
  } cases[] = {
      {"Vary: Foo", "Foo: 1|Bar: 1", "foo: 1|Bar: 2", true},
      {"Vary: Foo", "Foo: 1", "Foo: 2", false},
      {"Vary: Foo", "Foo: 1", "", false},
      {"Vary: Foo", "", "Foo:", false},
      {"Vary: Foo", "Foo: 1, 2", "Foo: 1|Foo: 2", true},
      {"Vary: Foo", "Foo: 1,2", "Foo:  1 , 2 ", true},
      {"Vary: Foo", "Foo: \"1,2\"", "Foo: \"1, 2\"", false},
      {"Vary: Foo|Vary: BAR", "Foo: 1|Bar: 2", "Bar: 2|Foo: 1", true},
      {"Vary: Foo, Bar", "Foo: 1", "Bar: 1", false},
      {"Vary: User-Agent", "User-Agent: a,b", "User-Agent: a, b", false},
  };
  for (const auto& [vary, first, second, matches] : cases) {
    EXPECT_EQ(vary_matches(*Sample{vary, first}.entry(), request_with(second)), matches) << first << " / " << second;
  }
  EXPECT_EQ(Sample{"Vary: Accept, Cookie, Origin"}.entry()->vary, "");
}

TEST(Refresh, TakesThe304sFieldsAndKeepsTheBody) {
  const EntryPtr old =
      Sample{"ETag: \"a\"|Cache-Control: max-age=1|X-A: 1|X-A: 2|X-B: 1|Content-Encoding: gzip|Age: 50"}.entry();
  const auto [entry, refusal, has_lifetime] =
      Sample{.response = "ETag: W/\"a\"|Cache-Control: max-age=100|X-A: 3|Content-Length: 0|Content-Encoding: br",
             .status = 304,
             .stamp = {7, 200},
             .time = kThen + 1h}
          .refreshing(old);
  EXPECT_EQ(refusal, Refusal::none);
  EXPECT_EQ(entry->head,
            "HTTP/1.1 200 Fine\r\nX-B: 1\r\nContent-Encoding: gzip\r\nETag: W/\"a\"\r\nCache-Control: max-age=100\r\n"
            "X-A: 3\r\nDate: Sun, 06 Nov 1994 09:49:37 GMT\r\n");
  EXPECT_EQ(entry->body, old->body);
  EXPECT_EQ(entry->expires, kThen + 1h + 100s);
  EXPECT_EQ(entry->stamp.clock, 200U);
}

TEST(Refresh, IsNotSharedWithACookieNorMadeForAnotherVersion) {
  const EntryPtr old = Sample{"ETag: \"a\""}.entry();
  EXPECT_EQ((Sample{.response = "Set-Cookie: s=1", .status = 304}.refreshing(old).refusal), Refusal::set_cookie);
  EXPECT_EQ((Sample{.response = "ETag: \"b\"", .status = 304}.refreshing(old).entry), nullptr);
}

TEST(Refresh, DoesNotTakeAStoredBodyForAStream) {
  const EntryPtr old = Sample{"ETag: \"a\"|Content-Type: application/x-ndjson|Content-Length: 10"}.entry();
  EXPECT_EQ((Sample{.status = 304}.refreshing(old).refusal), Refusal::none);
}

TEST(Fuzz, NoMixOfDirectivesHidesAPrivateOneOrBreaksAnEntry) {
  const std::vector<std::string> words = {
      "max-age", "s-maxage", "stale-if-error", "max-stale", "min-fresh", "=",  "=",         ",", " ", "\"", "\\", ";",
      "0",       "7",        "99999999999",    "-",         "no-cache",  "W/", "2147483647"};
  std::mt19937 random(1);
  const auto junk = [&] {
    std::string text;
    for (auto count = random() % 9; count > 0; --count) text += words[random() % words.size()];
    return text;
  };
  for (int i = 0; i < 5000; ++i) {
    Sample sample{"Cache-Control: " + junk() + "|Age: " + junk() + "|Vary: Foo," + junk(), "Foo: " + junk()};
    const EntryPtr entry = sample.entry();
    ASSERT_LE(entry->born, kThen) << sample.response;
    ASSERT_TRUE(vary_matches(*entry, request_with(sample.request))) << sample.response;
    ASSERT_FALSE(is_fresh(*entry, entry->stale_limit, inspect_fields("Cache-Control: " + junk()).directives));
    sample.response = "Cache-Control: " + junk() + ", private";
    ASSERT_EQ(sample.refusal(), Refusal::is_private) << sample.response;
  }
}

}  // namespace
}  // namespace bloomgate::cache
