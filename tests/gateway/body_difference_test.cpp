#include "gateway/probes/body_difference.hpp"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include "cache/coding.hpp"

namespace bloomgate::gateway {
namespace {

TEST(LastingDifference, NamesTheFieldAndIgnoresWhatAlwaysDiffers) {
  struct Case {
    const char* stored;
    const char* first;
    const char* second;
    const char* expected;
  };
  for (const Case& each : std::vector<Case>{
           {R"({"at":1,"brand":{"name":"a"}})", R"({"at":2,"brand":{"name":"b"}})", R"({"at":3,"brand":{"name":"b"}})",
            "/brand/name"},
           {R"({"at":1,"n":1})", R"({"at":2,"n":1})", R"({"at":3,"n":1})", "none"},
           {R"({"tags":["a"]})", R"({"tags":["a","b"]})", R"({"tags":["a","b"]})", "/tags/1"},
           {R"({"a":1,"b":2})", R"({"a":1})", R"({"a":1})", "/b"},
           {R"({"a":1,"b":2})", R"({"b": 2, "a": 1})", R"({"b": 2, "a": 1})", "none"},
           {"[1,2,3]", "[2,1,3]", "[2,3,1]", "none"},
           {"1", "2", "2", "the body"},
           {"t=1\nprice 1\n", "t=2\nprice 2\n", "t=3\nprice 2\n", "line 2"},
           {"t=1\nprice 1\n", "t=2\nprice 1\n", "t=3\nprice 1\n", "none"},
           {"t=1\n$999\n", "t=2\n$1,099\n", "t=3\n$1,099\n", "line 2"},
           {"\n\nMon 23:59:59", "\n\nTue 00:00:01", "\n\nTue 00:00:02", "none"},
           {"old", "new", "new", "the body"},
           {"one", "two", "three", "none"},
       }) {
    EXPECT_EQ(lasting_difference(each.stored, each.first, each.second, {}).field.value_or("none"), each.expected)
        << each.stored;
  }
}

TEST(LastingDifference, DeepNestingIsComparedAsText) {
  const auto nested = [](char digit) { return std::string(200'000, '[') + digit + std::string(200'000, ']'); };
  EXPECT_EQ(lasting_difference(nested('1'), nested('2'), nested('2'), {}).field, "the body");
}

TEST(BodyDifference, ACompressedBodyIsComparedByItsFields) {
  for (const cache::Coding coding : cache::kCodings) {
    const auto body = [&](const std::string& now, const std::string& brand) {
      return cache::compress(coding, fmt::format(R"({{"now": {:500}, "brand": {}}})", now, brand));
    };
    const std::string_view name = cache::name_of(coding);
    EXPECT_EQ(lasting_difference(body("1", "7"), body("2", "8"), body("3", "8"), name).field, "/brand") << name;
    const BodyDifference none = lasting_difference(body("1", "7"), body("2", "7"), body("3", "7"), name);
    EXPECT_TRUE(none.is_known && !none.field) << name;
  }
}

TEST(BodyDifference, ATimestampDoesNotHideTheWordsBesideIt) {
  const auto compare = [](const std::string& stored, const std::string& later) {
    return lasting_difference("a\nb\nat 1 " + stored, "a\nb\nat 2 " + later, "a\nb\nat 3 " + later, {});
  };
  EXPECT_TRUE(compare("for all", "for all").is_known);
  EXPECT_FALSE(compare("<b>staff</b>", "<b>guest</b>").is_known);
  EXPECT_FALSE(compare("for staff", "for all").is_known);
  EXPECT_FALSE(compare("for all and staff", "for all").is_known);
}

TEST(BodyDifference, ATokenIsOneWordWhateverItHolds) {
  EXPECT_TRUE(lasting_difference("\n\n<a x='Zm+v/A=='>", "\n\n<a x='Zm9vYg=='>", "\n\n<a x='Z-_vYg'>", {}).is_known);
  EXPECT_FALSE(lasting_difference("\n\n/staff/a?sig=1", "\n\n/guest/a?sig=2", "\n\n/guest/a?sig=3", {}).is_known);
}

TEST(BodyDifference, NothingIsKnownOfAVaryingBodyWithoutParts) {
  EXPECT_FALSE(lasting_difference("<p>1 a</p>\n", "<p>2 b</p>\n", "<p>3 b</p>\n", {}).is_known);
  EXPECT_FALSE(lasting_difference("1", "2", "3", "unknown").is_known);
  EXPECT_FALSE(lasting_difference("\n\n\x02x", "\n\n\x02y", "\n\n\x02z", {}).is_known);
}

}  // namespace
}  // namespace bloomgate::gateway
