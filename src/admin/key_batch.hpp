#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace bloomgate::admin {

// Many short texts in one buffer.
class TextList {
 public:
  // Append to the buffer, then end_item().
  std::string& buffer() { return buffer_; }
  void end_item() { ends_.push_back(buffer_.size()); }

  std::size_t size() const { return ends_.size(); }
  std::vector<std::string_view> views() const;

 private:
  std::string buffer_;
  std::vector<std::size_t> ends_;
};

// The body of POST /keys/check.
struct KeyBatch {
  static constexpr std::size_t kMaxKeys = 10'000;
  static constexpr std::size_t kMaxParts = 8;
  static constexpr std::size_t kMaxBodyBytes = std::size_t{16} << 20;

  // Throws Refusal, which says what is wrong and where.
  static KeyBatch parse(std::string_view body);

  std::optional<std::string> key_set;
  TextList parts;                        // of all keys, as they were spelt
  std::vector<std::size_t> part_counts;  // one for each key
};

}  // namespace bloomgate::admin
