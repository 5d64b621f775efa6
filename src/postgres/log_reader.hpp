#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "postgres/connection.hpp"
#include "postgres/feed.hpp"
#include "postgres/report.hpp"

namespace bloomgate::postgres {

// Turns the log's rows, which hold all of a table's logged columns, into changes to each source's keys. No I/O.
class LogReader {
 public:
  using Handler = std::function<void(std::size_t source, std::string_view key, int count)>;

  LogReader() = default;
  // Sources with a problem get no changes.
  explicit LogReader(std::span<const Binding> bindings);

  // The tables' IDs, for SQL.
  std::vector<std::string> tables() const;

  void read_row(std::int64_t table, int delta, std::string_view records, const Handler& on_change);

  // Sets the poll's changes and messages from `first_row` on, leaving out transactions that the snapshot `seen`
  // sees. Returns whether one of the others wrote the feed's state.
  bool read(const Rows& rows, int first_row, std::string_view seen, Poll& poll);

 private:
  struct Key {
    std::size_t source;
    std::vector<std::size_t> places;
    std::vector<KeyType> types;
  };

  void mark_overflow(std::int64_t table, Poll& poll) const;

  std::size_t sources_ = 0;
  std::unordered_map<std::int64_t, std::vector<Key>> keys_;  // by table
  std::vector<std::string_view> old_fields_;                 // the rest are kept for their memory
  std::vector<std::string_view> new_fields_;
  std::string old_key_;
  std::string new_key_;
};

// As printable ASCII, which any database encoding can hold.
std::string encode_message(const Message& message);
Message decode_message(std::string_view text);

}  // namespace bloomgate::postgres
