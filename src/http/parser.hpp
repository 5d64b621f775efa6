#pragma once

#include <memory>

#include "http/message.hpp"

namespace bloomgate::http {

enum class ParseError { none, malformed, too_large, unsupported_version, unsupported_coding };

// Far above real requests. It bounds work that grows with the product of two lists of fields.
constexpr std::size_t kMaxRequestFields = 256;

// The status and message with which such a request is refused.
std::pair<int, std::string_view> refusal_for(ParseError error);
bool is_valid_host(std::string_view host);

struct Parsed {
  std::size_t consumed = 0;  // zero, and no error: more input is needed
  ParseError error = ParseError::none;
  std::string_view body;  // a part of the input
};

// Reads one message after another, without I/O. Whatever could be framed in two ways is malformed.
template <class Message>
class Parser {
 public:
  Parser();
  ~Parser();

  // Pass all unconsumed input each time. The message copies the head and reuses its own storage.
  Parsed parse_head(std::string_view input, Message& message, std::size_t limit, bool answers_head_request = false);

  // Yields at most one part of the body.
  Parsed parse_body(std::string_view input);

  bool is_done() const;

  // Whole fields, each ending in CRLF.
  std::string_view trailers() const;

  // Between messages: frees what a large one left behind, in the parser and in `message`.
  void shrink(Message& message);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace bloomgate::http
