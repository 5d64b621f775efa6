#include <gtest/gtest.h>

#include "cache/ignoring.hpp"
#include "cache/tracking_names.hpp"
#include "messages.hpp"

namespace bloomgate::cache {
namespace {

TEST(TrackingNames, MatchWholeNamesAndListedPrefixes) {
  for (const char* name :
       {"_ga", "_ga_", "_ga_AB12", "_gat_UA-1", "_gcl_au", "_hjSessionUser_1", "__cf_bm", "AWSALBCORS", "_pk_id.1.2"}) {
    EXPECT_TRUE(is_tracking_cookie(name)) << name;
  }
  for (const char* name :
       {"", "_", "_game", "_GA", "sessionid", "AWSALBAuthNonce", "AWSELBAuthSessionCookie-0", "CF_Authorization"}) {
    EXPECT_FALSE(is_tracking_cookie(name)) << name;
  }
}

TEST(Ignoring, LeavesTheRestOfATargetAsItWas) {
  const Policy policy{.ignore_params = {"ref", "x*y*z", "!utm_id"}};
  for (const auto& [target, kept] : std::vector<std::pair<const char*, const char*>>{
           {"/p", "/p"},
           {"/p?", "/p?"},
           {"/p?a=1&&b&", "/p?a=1&&b&"},
           {"/p?utm_source=a&gclid", "/p"},
           {"/p?b=2&fbclid=x&a=1&ref=", "/p?b=2&a=1"},
           {"/p?utm_id=1&refs=1&a=utm_source", "/p?utm_id=1&refs=1&a=utm_source"},
           {"/p?xyz=1&x1y2y3z=1&xz=1&axyz=1", "/p?xz=1&axyz=1"},
       }) {
    std::string text = "before";
    EXPECT_EQ(append_kept_target(text, target, policy), std::string_view(target) != kept) << target;
    EXPECT_EQ(text, std::string("before") + kept);
  }
}

TEST(Ignoring, APatternCoversOnlyHeadersThatAreNotKnown) {
  const Policy policy{.ignore_headers = {"*", "Accept-Language", "Host", "!X-Api-Key"}, .key_headers = {"X-Tenant-*"}};
  EXPECT_EQ(role_under(policy, "X-App-Version"), Role::harmless);
  EXPECT_EQ(role_under(policy, "x-api-key"), Role::unknown);
  EXPECT_EQ(role_under(policy, "X-Tenant-Id"), Role::keyed);
  EXPECT_EQ(role_under(policy, "CF-IPCountry"), Role::keyed);
  EXPECT_EQ(role_under(policy, "Accept-Language"), Role::dropped);
  EXPECT_EQ(role_under(policy, "Host"), Role::host);
}

TEST(Key, GoesByMeaning) {
  const auto text = [](const char* fields) {
    return key_of(request_with(fields), "r", {.key_headers = {"X-A", "Cookie"}}).text;
  };
  EXPECT_EQ(text("Origin: a|Accept-Language: de-DE, en;q=0.5|X-A: 1"),
            text("x-a: 1|accept-language: de-de,en; q=0.5|Origin: a"));
  EXPECT_NE(text("X-A: 1|X-A: 2"), text("X-A: 2|X-A: 1"));
  EXPECT_EQ(text("Cookie: _ga=1; a=b"), text("Cookie: a=b;_fbp=2"));
  EXPECT_NE(text("Cookie: a=b"), text("Cookie: a=c"));
}

TEST(Negotiation, AnEntryServesThoseWhomItSuits) {
  const struct {
    const char* response;
    const char* filler;
    const char* asker;
    bool suits;
  } cases[] = {
      {"Content-Encoding: gzip", "Accept-Encoding: gzip", "Accept-Encoding: br, GZIP;q=0.5", true},
      {"Content-Encoding: gzip", "Accept-Encoding: gzip", "Accept-Encoding: *", true},
      {"Content-Encoding: gzip", "Accept-Encoding: gzip", "Accept-Encoding: *, gzip;q=0", false},
      {"Content-Encoding: gzip", "Accept-Encoding: gzip", "", false},
      {"Content-Encoding: gzip, br", "Accept-Encoding: gzip, br", "Accept-Encoding: gzip", false},
      {"", "", "Accept-Encoding: br", true},
      {"Content-Type: application/json", "", "Accept: */*", true},
      {"Content-Type: application/json; charset=utf-8", "", "Accept: application/json, text/plain, */*", true},
      {"Content-Type: application/json", "", "Accept: text/html;q=0.5, application/json", true},
      {"Content-Type: application/json", "", "Accept: text/html, application/json", false},
      {"Content-Type: application/json", "Accept: application/json", "Accept: */*", false},
      {"Content-Type: application/json", "", "Accept: application/json; version=2", false},
      {"Content-Type: application/json", "Accept: application/json; version=2", "Accept: application/json", false},
      {"Content-Type: application/json", "Accept: application/vnd.shop.v2+json", "Accept: application/json", false},
      {"Content-Type: application/json", "Accept: a/b; v=2", "Accept: a/b;v=2", true},
  };
  for (const auto& [response, filler, asker, suits] : cases) {
    EXPECT_EQ(vary_matches(*Sample{response, filler}.entry(), request_with(asker)), suits)
        << response << " | " << filler << " | " << asker;
  }
}

TEST(Response, CdnCacheControlStandsInPlaceOfCacheControl) {
  EXPECT_EQ(Sample{"Cache-Control: max-age=60|CDN-Cache-Control: private"}.refusal(), Refusal::is_private);
  EXPECT_EQ(Sample{"CDN-Cache-Control: no-store"}.refusal(), Refusal::no_store);
  for (const std::string targeted : {"unknown", "public", "stale-if-error=60", "max-age=60, &&"}) {
    EXPECT_EQ(Sample{"Cache-Control: private|CDN-Cache-Control: " + targeted}.refusal(), Refusal::is_private);
  }
  const Sample longer{"Cache-Control: no-store|Expires: 0|CDN-Cache-Control: max-age=600"};
  EXPECT_EQ(longer.refusal(), Refusal::none);
  EXPECT_EQ(longer.entry()->expires, kThen + 600s);
}

TEST(Response, MayBeServedWhileItIsRevalidatedOnlyWithinItsWindow) {
  const EntryPtr entry = Sample{"Cache-Control: s-maxage=1, stale-while-revalidate=9"}.entry();
  EXPECT_TRUE(may_serve_while_revalidating(*entry, kThen + 9s, {}));
  EXPECT_FALSE(may_serve_while_revalidating(*entry, kThen + 10s, {}));
  EXPECT_FALSE(may_serve_while_revalidating(*entry, kThen + 2s, {.no_cache = true}));
  const EntryPtr strict = Sample{"Cache-Control: max-age=1, must-revalidate, stale-while-revalidate=9"}.entry();
  EXPECT_FALSE(may_serve_while_revalidating(*strict, kThen + 2s, {}));
}

}  // namespace
}  // namespace bloomgate::cache
