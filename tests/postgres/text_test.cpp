#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/error.hpp"
#include "postgres/connection_string.hpp"
#include "postgres/key_text.hpp"
#include "postgres/sql_text.hpp"

namespace bloomgate::postgres {
namespace {

const std::vector<std::string> kParts{"a", "b"};

TEST(SqlText, ReplacesParametersButNotInQuotesOrComments) {
  EXPECT_EQ(enclose("f($1,$2); -- $3", kParts, "query"), "(f(a,b)  )");
  EXPECT_EQ(enclose("1/* ) /* $3 */ ' */+$1", kParts, "query"), "(1 +a)");
  for (const std::string sql :
       {"'it''s $1'", R"(E'\'$1;')", R"x("$1)"")")x", "$$ $1 ) $$", "$q$ $$ $1 $q$", "price$1"}) {
    EXPECT_EQ(enclose(sql, kParts, "query"), "(" + sql + ")");
  }
}

TEST(SqlText, RefusesWhatWouldLeaveItsParentheses) {
  for (const char* sql : {"1; SELECT 2", "true) OR (true", "(1", "'open", "/* open", "$q$ open", "$3", "$0"}) {
    EXPECT_THROW(enclose(sql, kParts, "query"), SetupError) << sql;
  }
}

TEST(SqlText, SpellsNamesAsTypedAndFolded) {
  EXPECT_EQ(table_spellings("Shop.Items").as_typed, R"("Shop"."Items")");
  EXPECT_EQ(table_spellings(R"(Shop."A.""B")").folded, R"("shop"."A.""B")");
  EXPECT_EQ(column_spellings(R"("Id")").folded, "Id");
  for (const char* name : {"", ".a", "a.", "a.b.c", "\"a", "\"a\"b"})
    EXPECT_THROW(table_spellings(name), SetupError) << name;
}

TEST(KeyText, KnowsWhichKeysARowCanHave) {
  for (const char* key : {"0", "-9223372036854775808"}) EXPECT_TRUE(is_canonical(key, KeyType::integer));
  for (const char* key : {"-0", "+1", "9223372036854775808", " 1"}) EXPECT_FALSE(is_canonical(key, KeyType::integer));
  EXPECT_TRUE(is_canonical("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", KeyType::uuid));
  EXPECT_FALSE(is_canonical("A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11", KeyType::uuid));
  EXPECT_TRUE(is_canonical("é€\xf4\x8f\xbf\xbf", KeyType::text));
  for (const char* key : {"\xc0\x80", "\xe0\x80\x80", "\xf4\x90\x80\x80", "\xe2\x82", "\x80"}) {
    EXPECT_FALSE(is_canonical(key, KeyType::text));
  }
}

TEST(ConnectionString, LosesOnlyItsPassword) {
  EXPECT_EQ(without_password("postgresql://me@db/shop"), "postgresql://me@db/shop");
  EXPECT_EQ(without_password("postgresql://me:s%40cret@db:5433/my%20shop"),
            "dbname='my shop' host=db port=5433 user=me");
  EXPECT_EQ(without_password("host=db password='a b' sslpassword=c"), "host=db");
  EXPECT_TRUE(has_password("postgresql://db/shop?password=x"));
  EXPECT_EQ(role_of("postgresql://me@db/shop"), "me");
}

TEST(ConnectionString, AMalformedOneIsNotQuoted) {
  for (const char* text :
       {"postgresql://me:hunter%2@db", "postgresql://me:a@hunter@db/shop", "postgresql://me:hunter/2@db/shop",
        "postgresql://me:12/hunter@db/shop", "password=a hunter", "mysql://me:hunter@db"}) {
    EXPECT_THAT([&] { validate_connection_string(text); },
                testing::ThrowsMessage<SetupError>(testing::Not(testing::HasSubstr("hunter"))))
        << text;
  }
}

}  // namespace
}  // namespace bloomgate::postgres
