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
           {"<i>t=1</i><b>1</b>", "<i>t=2</i><b>2</b>", "<i>t=3</i><b>2</b>", "the body"},
           {"at,price\n1,5\n", "at,price\n2,6\n", "at,price\n3,6\n", "line 2"},
           {"<i>Mon, 04 Jan 23:59:59</i>", "<i>Tue, 05 Jan 00:00:01</i>", "<i>Tue, 05 Jan 00:00:02</i>", "none"},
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
  EXPECT_FALSE(compare("for staff", "for all").is_known);
  EXPECT_FALSE(compare("for all and staff", "for all").is_known);
}

TEST(BodyDifference, NothingIsKnownOfAVaryingBodyWithoutParts) {
  EXPECT_FALSE(lasting_difference("<p>1 a</p>\n", "<p>2 b</p>\n", "<p>3 b</p>\n", {}).is_known);
  EXPECT_FALSE(lasting_difference("1", "2", "3", "unknown").is_known);
}

}  // namespace
}  // namespace bloomgate::gateway
