#pragma once

#include <array>
#include <charconv>
#include <string>
#include <string_view>

namespace bloomgate::http {

// Past this many unsent bytes, a stream's source is paused.
constexpr std::size_t kCongestedBytes = 64 * 1024;

inline void append_number(std::string& out, std::uint64_t number, int base = 10) {
  std::array<char, 20> digits;
  out.append(digits.data(), std::to_chars(digits.begin(), digits.end(), number, base).ptr);
}

inline void append_content_length(std::string& out, std::uint64_t length) {
  out += "Content-Length: ";
  append_number(out, length);
  out += "\r\n";
}

inline void append_chunk_size(std::string& out, std::size_t size) {
  append_number(out, size, 16);
  out += "\r\n";
}

inline void append_chunk(std::string& out, std::string_view part) {
  if (part.empty()) return;  // it would read as the last one
  append_chunk_size(out, part.size());
  out.append(part).append("\r\n");
}

inline void append_last_chunk(std::string& out, std::string_view trailers) {
  out.append("0\r\n").append(trailers).append("\r\n");
}

}  // namespace bloomgate::http
