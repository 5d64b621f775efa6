#include <fmt/format.h>
#include <gmock/gmock.h>

#include "admin/call.hpp"
#include "admin/key_batch.hpp"
#include "admin/key_spelling.hpp"

namespace bloomgate::admin {
namespace {

using postgres::KeyType;
using testing::ElementsAre;
using testing::HasSubstr;

std::string spell(std::string_view text, KeyType type) {
  std::string key;
  const Spelling spelling = append_canonical_key({&text, 1}, {&type, 1}, key);
  if (spelling == Spelling::understood) return key;
  return spelling == Spelling::impossible ? "impossible" : "unclear";
}

std::string fault_in(std::string_view body) {
  try {
    KeyBatch::parse(body);
  } catch (const Refusal& refusal) {
    return fmt::format("{} {}", refusal.status, refusal.what());
  }
  return "accepted";
}

TEST(KeySpelling, ReadsIntegersOrAdmitsDoubt) {
  for (const char* seven : {"7", "007", "+7", " 7\t", "7.0", "0000000000000000000000007"}) {
    EXPECT_EQ(spell(seven, KeyType::integer), "7") << seven;
  }
  EXPECT_EQ(spell("-0", KeyType::integer), "0");
  EXPECT_EQ(spell("-09223372036854775808", KeyType::integer), "-9223372036854775808");
  EXPECT_EQ(spell("9223372036854775808", KeyType::integer), "impossible");
  for (const char* odd : {"", "-", "1e1", "0x7", "1_000", "7.5", "7.0e1", "7abc", "\xd9\xa7", "7\n", "+-7"}) {
    EXPECT_EQ(spell(odd, KeyType::integer), "unclear") << odd;
  }
}

TEST(KeySpelling, ReadsUuidsOrAdmitsDoubt) {
  const std::string uuid = "0f8fad5b-d9cb-469f-a165-70867728950e";
  for (const char* same :
       {"0F8FAD5B-D9CB-469F-A165-70867728950E", "0f8fad5bd9cb469fa16570867728950e",
        "{0f8f-ad5b-d9cb-469f-a165-7086-7728-950e}", "urn:uuid:0f8fad5b-d9cb-469f-a165-70867728950e"}) {
    EXPECT_EQ(spell(same, KeyType::uuid), uuid) << same;
  }
  for (const std::string& odd : {uuid + "0", uuid.substr(1), "g" + uuid.substr(1), std::string("{}")}) {
    EXPECT_EQ(spell(odd, KeyType::uuid), "unclear") << odd;
  }
}

TEST(KeySpelling, LeavesTextAlone) {
  EXPECT_EQ(spell(" 007 É", KeyType::text), " 007 É");
  EXPECT_EQ(spell(std::string_view("a\0b", 3), KeyType::text), "impossible");
}

TEST(KeyBatch, KeepsEachKeysSpelling) {
  const KeyBatch batch =
      KeyBatch::parse(R"({"keys": [-1, "a\"", [2, "b"], 99999999999999999999, 1.0], "key_set": "s"})");
  EXPECT_EQ(batch.key_set, "s");
  EXPECT_THAT(batch.parts.views(), ElementsAre("-1", "a\"", "2", "b", "99999999999999999999", "1.0"));
  EXPECT_THAT(batch.part_counts, ElementsAre(1, 1, 2, 1, 1));
}

TEST(KeyBatch, JoinsTheEscapedPiecesOfLongText) {
  std::string escaped;
  std::string text;
  for (int i = 0; i < 3000; ++i) {
    escaped += R"(a\/\u00e9\ud83d\ude00)";
    text += "a/é😀";
  }
  const KeyBatch batch = KeyBatch::parse(
      "\xEF\xBB\xBF" + fmt::format(R"({{"key_\u0073et": "{0}", "keys": ["{0}", "", -0.50e1, "b"]}} )", escaped));
  EXPECT_EQ(batch.key_set, text);
  EXPECT_THAT(batch.parts.views(), ElementsAre(text, "", "-0.50e1", "b"));
}

TEST(KeyBatch, SaysWhatIsWrong) {
  EXPECT_THAT(fault_in(R"({"keys": [1, null]})"), HasSubstr("400 keys[1] must be"));
  EXPECT_THAT(fault_in(R"({"keys": [1, [[2]]]})"), HasSubstr("400 keys[1] must be"));
  for (const char* body : {"", R"({"keys": [1)", R"({"keys": []} 1)", "{\"keys\": [\"\xff\"]}",
                           R"({"keys": ["\ud83d"]})", R"({"keys": [007]})"}) {
    EXPECT_THAT(fault_in(body), HasSubstr("400 the body is not JSON")) << body;
  }
  for (const char* body :
       {"[1]", "{}", R"({"keys": 1})", R"({"keys": [], "keys": []})", R"({"keys": [], "key_set": 1})"}) {
    EXPECT_THAT(fault_in(body), HasSubstr("400 the body must be")) << body;
  }
}

}  // namespace
}  // namespace bloomgate::admin
