#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "cache/coding.hpp"
#include "http/message.hpp"

// Accept and Accept-Encoding are not part of the key. An entry serves whoever they show it to suit.
namespace bloomgate::cache {

constexpr std::string_view kAnyType = "*/*";

// Appends a list such as Accept's, without the spaces that mean nothing in it.
void append_without_spaces(std::string& out, std::string_view list);

// The request's Accept in one spelling. Without one, it is */* (RFC 9110 section 12.5.1).
void append_accept(std::string& out, const http::Fields& fields);

// Whether an answer of this Content-Type, which the origin chose for the Accept `fetched_for`, is also the one for a
// request with these fields: it has the same Accept, or has that type as its first choice.
bool suits_accept(std::string_view fetched_for, std::string_view content_type, const http::Fields& fields);

// Whether the request accepts this Content-Encoding (RFC 9110 section 12.5.3). Any takes a body without one.
bool suits_accept_encoding(std::string_view content_encoding, const http::Fields& fields);

// Of the codings that the gateway makes, the one with the most weight. Nothing if the request prefers none.
std::optional<Coding> preferred_coding(const http::Fields& fields);

// Appends what requests have in common when the same entries suit them.
void append_preferences(std::string& out, const http::Fields& fields);

}  // namespace bloomgate::cache
