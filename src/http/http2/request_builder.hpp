#pragma once

#include <vector>

#include "http/parser.hpp"

namespace bloomgate::http {

// Makes a Request of the fields of one HTTP/2 header block after another. nghttp2 has already checked their
// characters and order, and that none is specific to a connection (RFC 9113 section 8.2).
class RequestBuilder {
 public:
  // Reuses the storage of `request`, which must live until finish().
  void begin(Request& request, std::size_t limit);
  void add(std::string_view name, std::string_view value);
  ParseError finish(bool has_more_frames);

  // Of the fields so far, as HTTP/1.1 would spell them. It goes on growing past the limit.
  std::size_t size() const { return size_; }

 private:
  // The text moves while it grows, so views come last.
  struct Span {
    std::uint32_t offset = 0;
    std::uint32_t size = 0;
  };

  Span keep(std::string_view text);
  std::string_view view(Span span) const { return {request_->text->data() + span.offset, span.size}; }
  bool is_too_large() const { return size_ > limit_ || fields_.size() >= kMaxRequestFields; }

  Request* request_ = nullptr;
  std::size_t limit_ = 0;
  std::size_t size_ = 0;
  Span method_, path_, authority_;
  std::vector<std::pair<Span, Span>> fields_;
  std::string cookies_;
  bool names_two_hosts_ = false;
};

}  // namespace bloomgate::http
