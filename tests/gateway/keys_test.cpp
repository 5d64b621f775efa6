#include "gateway/routing/keys.hpp"

#include <gtest/gtest.h>

#include <random>

#include "base/error.hpp"
#include "base/text.hpp"

namespace bloomgate::gateway {
namespace {

using postgres::KeyType;

// "exact 7", "near 7" or "none".
std::string fit_of(const PathTemplate& path, std::string_view text) {
  Target target;
  target.assign(text);
  Parts values;
  PathTemplate::Fit fit = path.fit(target, values);
  if (fit == PathTemplate::Fit::none) {
    values.clear();
    if (path.fit_loosely(target, values) != PathTemplate::Fit::near) return "none";
    fit = PathTemplate::Fit::near;
  }
  std::string description = fit == PathTemplate::Fit::exact ? "exact" : "near";
  for (const std::string_view value : values) description.append(" ").append(value);
  return description;
}

TEST(PathTemplate, TellsExactFromNearFromUnrelated) {
  const PathTemplate path("/products/{id}");
  EXPECT_EQ(fit_of(path, "/products/7?x=/y"), "exact 7");
  EXPECT_EQ(fit_of(path, "/products/%37"), "exact %37");
  for (const char* near : {"/products/7/", "/PRODUCTS/7", "//products//7", "/%70roducts/7", "/a/../products/./7",
                           "/products;v=1/7", "/products%2F7"}) {
    EXPECT_EQ(fit_of(path, near), "near 7") << near;
  }
  for (const char* other : {"/", "*", "/products", "/products/", "/products/7/reviews", "/orders/7"}) {
    EXPECT_EQ(fit_of(path, other), "none") << other;
  }
}

TEST(PathTemplate, KeepsATrailingSlashAndASuffix) {
  EXPECT_EQ(fit_of(PathTemplate("/products/{id}/"), "/products/7/"), "exact 7");
  EXPECT_EQ(fit_of(PathTemplate("/products/{id}/"), "/products/7"), "near 7");
  EXPECT_EQ(fit_of(PathTemplate("/o/{o}/p-{p}.json"), "/o/1/p-2.json"), "exact 1 2");
}

TEST(PathTemplate, TakesAKeyFromTheQueryOnlyIfItIsUnambiguous) {
  const PathTemplate path("/product?id={id}");
  EXPECT_EQ(fit_of(path, "/product?a=1&id=7&b"), "exact 7");
  for (const char* near : {"/product?id=7&id=8", "/product?id=7&id=", "/product?id=&id=7", "/product?ID=7",
                           "/product?id[]=7", "/product?id=7&%69d=8", "/product?id=7&x=1;id=8"}) {
    EXPECT_EQ(fit_of(path, near), "near 7") << near;
  }
  EXPECT_EQ(fit_of(path, "/product?page=2"), "none");
}

TEST(PathTemplate, RefusesBadTemplates) {
  for (const char* text : {"", "products/{id}", "/p/{}", "/p/{id", "/p/id}", "/p/{a}{b}", "/p /{id}", "/p?{id}"}) {
    EXPECT_THROW(PathTemplate{text}, SetupError) << text;
  }
}

TEST(PathTemplate, AnExactFitRendersBackToItsTarget) {
  constexpr std::array kPieces{"/", "/", "o", "p-", "7", ".json", "%2f", "%", "..", ";", "O"};
  const PathTemplate path("/o/{o}/p-{p}");
  std::mt19937 random(3);
  int exact = 0;
  for (int round = 0; round < 50'000; ++round) {
    std::string text = round % 2 == 0 ? "/o/7" : "";
    for (auto pieces = random() % 6; pieces > 0; --pieces) text += kPieces[random() % kPieces.size()];
    if (!fit_of(path, text).starts_with("exact")) continue;
    ++exact;
    Target target;
    target.assign(text);
    Parts values;
    path.fit(target, values);
    ASSERT_EQ(path.render(values), text);
  }
  EXPECT_GT(exact, 100);
}

TEST(KeyRules, OnlyOneSpellingOfAKeyIsCanonical) {
  const KeyRules rules("[a-z0-9.-]+");
  for (const char* key : {"0", "7", "-7", "9223372036854775807", "-9223372036854775808"}) {
    EXPECT_TRUE(rules.is_canonical(key, KeyType::integer)) << key;
  }
  for (const char* key : {"", "-", "-0", "007", "+7", "%37", "1e1", "7.json", "7-slug", " 7", "9223372036854775808"}) {
    EXPECT_FALSE(rules.is_canonical(key, KeyType::integer)) << key;
  }
  EXPECT_TRUE(rules.is_canonical("0a1b2c3d-0000-4000-8000-abcdefabcdef", KeyType::uuid));
  EXPECT_FALSE(rules.is_canonical("0A1B2C3D-0000-4000-8000-abcdefabcdef", KeyType::uuid));
  EXPECT_FALSE(rules.is_canonical("0a1b2c3d000040008000abcdefabcdef", KeyType::uuid));
  EXPECT_TRUE(rules.is_canonical("blue-chair", KeyType::text));
  EXPECT_FALSE(rules.is_canonical("Blue-chair", KeyType::text));
  EXPECT_FALSE(rules.is_canonical("chair.json", KeyType::text));
}

TEST(KeyRules, InventsKeysThatFitThePattern) {
  for (const auto& [pattern, example] : {std::pair{"[A-Z]{5}", "ALFKI"}, {"sku_[0-9a-f]{8}", "sku_00ff00ff"}}) {
    const KeyRules rules(pattern);
    EXPECT_TRUE(rules.is_canonical(rules.invent(KeyType::text, 0, example).value(), KeyType::text)) << pattern;
  }
  const KeyRules rules("");
  EXPECT_TRUE(rules.is_canonical(rules.invent(KeyType::uuid, 0, "").value(), KeyType::uuid));
  EXPECT_TRUE(parse_number<std::int32_t>(rules.invent(KeyType::integer, 0, "").value()));
  EXPECT_TRUE(parse_number<std::int16_t>(rules.invent(KeyType::integer, 1, "").value()));
}

}  // namespace
}  // namespace bloomgate::gateway
