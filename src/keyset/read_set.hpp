#pragma once

#include <boost/endian/conversion.hpp>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "base/hash.hpp"
#include "postgres/dependency.hpp"

// A read set names the joined rows that an answer was made from, and is stored with it. It is a series of 64-bit words.
// For each join that reached anything: its place in depends_on, a count or kWholeTable, and that many hashes of values.
namespace bloomgate::keyset {

class ReadSet {
 public:
  struct Join {
    std::uint64_t place = 0;
    bool is_whole_table = false;
    std::string_view hashes;

    std::size_t size() const { return hashes.size() / kWord; }
    std::uint64_t operator[](std::size_t i) const { return word_at(hashes, i); }
  };

  static std::string encode(std::span<const postgres::JoinedValues> joins) {
    std::string bytes;
    for (std::size_t place = 0; place < joins.size(); ++place) {
      const auto& [values, is_whole_table] = joins[place];
      if (values.empty() && !is_whole_table) continue;
      append_word(bytes, place);
      append_word(bytes, is_whole_table ? kWholeTable : values.size());
      for (std::size_t i = 0; !is_whole_table && i < values.size(); ++i) append_word(bytes, hash64(values[i]));
    }
    return bytes;
  }

  explicit ReadSet(std::string_view bytes) : rest_(bytes) {}

  // False at the end.
  bool next(Join& join) {
    if (rest_.size() < 2 * kWord) return false;
    const std::uint64_t count = word_at(rest_, 1);
    join = {word_at(rest_, 0), count == kWholeTable, rest_.substr(2 * kWord, count == kWholeTable ? 0 : count * kWord)};
    rest_.remove_prefix(2 * kWord + join.hashes.size());
    return true;
  }

 private:
  static constexpr std::size_t kWord = 8;
  static constexpr std::uint64_t kWholeTable = UINT64_MAX;

  static std::uint64_t word_at(std::string_view bytes, std::size_t i) {
    return boost::endian::load_little_u64(reinterpret_cast<const unsigned char*>(bytes.data()) + i * kWord);
  }

  static void append_word(std::string& bytes, std::uint64_t word) {
    boost::endian::native_to_little_inplace(word);
    bytes.append(reinterpret_cast<const char*>(&word), kWord);
  }

  std::string_view rest_;
};

}  // namespace bloomgate::keyset
