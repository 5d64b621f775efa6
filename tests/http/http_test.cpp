#include <gtest/gtest.h>

#include <random>

#include "base/error.hpp"
#include "http/date.hpp"
#include "http/forwarding.hpp"
#include "http/origin_options.hpp"
#include "http/parser.hpp"

namespace bloomgate::http {
namespace {

constexpr std::string_view kChunked =
    "POST /a?b HTTP/1.1\r\nHost: shop\r\nTransfer-Encoding: chunked\r\n\r\n"
    "5;note=x\r\nhello\r\nb\r\n, big world\r\n0\r\nChecksum: 7\r\n\r\n";

// Feeds `text` in pieces, and returns the body and trailers, or nothing if the message is refused or unfinished.
std::optional<std::string> read_in_pieces(std::string_view text, std::mt19937& random) {
  Parser<Request> parser;
  Request request;
  std::string input;
  std::string body;
  bool has_head = false;
  while (!has_head || !parser.is_done()) {
    const Parsed parsed = has_head ? parser.parse_body(input) : parser.parse_head(input, request, 4096);
    if (parsed.error != ParseError::none || (parsed.consumed == 0 && text.empty())) return std::nullopt;
    body += parsed.body;
    input.erase(0, parsed.consumed);
    has_head = has_head || parsed.consumed > 0;
    if (parsed.consumed > 0) continue;
    const std::string_view piece = text.substr(0, 1 + random() % 9);
    input += piece;
    text.remove_prefix(piece.size());
  }
  return body.append("|").append(parser.trailers());
}

TEST(Parser, GivesTheSameBodyHoweverTheBytesAreSplit) {
  std::mt19937 random(1);
  for (int round = 0; round < 500; ++round) {
    ASSERT_EQ(read_in_pieces(kChunked, random), "hello, big world|Checksum: 7\r\n");
  }
}

TEST(Parser, WhatItAcceptsOfDamagedHeadsIsForwardedAsTheSameRequest) {
  constexpr std::string_view kSpice = "\r\n :\t,0;/";
  std::mt19937 random(2);
  int accepted = 0;
  for (int round = 0; round < 20'000; ++round) {
    std::string text(kChunked);
    for (int edits = 0; edits < 2; ++edits) text[random() % text.size()] = kSpice[random() % kSpice.size()];
    read_in_pieces(text, random);
    const auto request = parse_request(text);
    if (!request) continue;
    ++accepted;
    const auto forwarded =
        parse_request(head_for_origin(*request, request->method, request->fields, {"::1"}, "origin"));
    ASSERT_TRUE(forwarded) << text;
    ASSERT_EQ(forwarded->target, request->target);
    ASSERT_EQ(forwarded->chunked, request->chunked);
    ASSERT_EQ(forwarded->content_length, request->content_length);
  }
  EXPECT_GT(accepted, 1000);
}

TEST(Parser, TakesTheHostOfAnAbsoluteTarget) {
  const auto request = parse_request("GET http://real:81/a?b HTTP/1.1\r\nHost: other\r\n\r\n").value();
  EXPECT_EQ(request.host, "real:81");
  EXPECT_EQ(request.path(), "/a");
  EXPECT_EQ(request.query(), "b");
  const auto pathless = parse_request("GET http://real?b HTTP/1.1\r\nHost: other\r\n\r\n").value();
  EXPECT_EQ(pathless.host, "real");
  EXPECT_EQ(pathless.target, "/?b");
}

TEST(Parser, MendsASloppyResponseButNoRequest) {
  const auto response = parse_response("HTTP/1.1 200\nContent-Length : 5\n\n").value();
  EXPECT_EQ(response.status, 200);
  EXPECT_EQ(response.content_length, 5);
  EXPECT_FALSE(parse_request("GET / HTTP/1.1\r\nHost : a\r\n\r\n"));
}

TEST(Parser, UnfoldsAResponsesLongField) {
  const auto response = parse_response("HTTP/1.1 200 OK\r\nA: one\r\n  two\r\nB: three\r\n\r\n").value();
  EXPECT_EQ(response.fields.find("a"), "one two");
  EXPECT_EQ(response.fields.find("b"), "three");
}

TEST(Date, ReadsAllThreeFormsAndNoOther) {
  const WallTime expected{784'111'777s};
  EXPECT_EQ(format_date(expected), "Sun, 06 Nov 1994 08:49:37 GMT");
  for (const char* text : {"Sun, 06 Nov 1994 08:49:37 GMT", "Sunday, 06-Nov-94 08:49:37 GMT",
                           "Sun Nov  6 08:49:37 1994", "SUN, 06 NOV 1994 08:49:37 gmt"}) {
    EXPECT_EQ(parse_date(text), expected) << text;
  }
  for (const char* text :
       {"", "0", "Sun, 31 Feb 2094 08:49:37 GMT", "Sun, 06 Nov 1994 08:49:37 UTC", "Sun, 06 Nov 94 08:49:37 GMT",
        "Sun,  06 Nov 1994 08:49:37 GMT", "Sun, 06 Nov 1994 8:49:37 GMT"}) {
    EXPECT_EQ(parse_date(text), std::nullopt) << text;
  }
  EXPECT_GT(parse_date("Fri, 31 Dec 9999 23:59:59 GMT"), wall_now());
}

TEST(ClientAddress, IsTheNearestHopThatIsNotTrusted) {
  const std::vector trusted{net::Network::parse("10.0.0.0/8").value()};
  const auto request =
      parse_request("GET / HTTP/1.1\r\nHost: a\r\nX-Forwarded-For: 192.0.2.9, 192.0.2.1:443, 10.1.1.1\r\n\r\n").value();
  const auto client_behind = [&](const char* peer) {
    return client_address(request, {net::Address::parse(peer).value()}, trusted).to_string();
  };
  EXPECT_EQ(client_behind("10.0.0.1"), "192.0.2.1");
  EXPECT_EQ(client_behind("198.51.100.7"), "198.51.100.7");
}

TEST(Origin, IsASchemeHostAndPort) {
  EXPECT_EQ(Origin::parse("https://api.internal/"), (Origin{{"api.internal", 443}, true}));
  EXPECT_EQ(Origin::parse("http://[::1]:3000").authority(), "[::1]:3000");
  for (const char* url :
       {"localhost:3000", "ftp://a", "http://", "http://a/api", "http://u:p@a", "http://a:99999", "http://a:80x"}) {
    EXPECT_THROW(Origin::parse(url), SetupError) << url;
  }
}

}  // namespace
}  // namespace bloomgate::http
