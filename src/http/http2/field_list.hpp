#pragma once

#include <nghttp2/nghttp2.h>

#include <array>
#include <span>
#include <vector>

#include "http/exchange.hpp"

namespace bloomgate::http {

// Turns a head into the list that nghttp2 takes. Each result is valid until the next call, and while the text is.
class FieldList {
 public:
  std::span<const nghttp2_nv> of_head(int status, HeadParts head, std::optional<std::uint64_t> length);
  std::span<const nghttp2_nv> of_trailers(std::string_view lines);

 private:
  void add(std::string_view name, std::string_view value, std::uint8_t flags = NGHTTP2_NV_FLAG_NONE);
  void add_lines(std::string_view lines);

  std::vector<nghttp2_nv> fields_;
  std::array<char, 12> status_{};
  std::array<char, 20> length_{};
  std::string joined_;
};

}  // namespace bloomgate::http
