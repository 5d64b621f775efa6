#include "postgres/log_reader.hpp"

#include <fmt/core.h>

#include <map>

#include "base/percent.hpp"
#include "base/text.hpp"
#include "postgres/key_text.hpp"
#include "postgres/snapshot.hpp"

namespace bloomgate::postgres {
namespace {

constexpr std::int64_t kMessage = 0;
constexpr std::int64_t kStateWritten = -1;

// Takes a record such as (7,"a b",) off the front of `text`. Fields keep their quotes, so an empty one is NULL.
void take_record(std::string_view& text, std::vector<std::string_view>& fields) {
  bool is_quoted = false;
  for (std::size_t start = 1, i = 1; i < text.size(); ++i) {
    is_quoted ^= text[i] == '"';
    if (is_quoted || (text[i] != ',' && text[i] != ')')) continue;
    fields.push_back(text.substr(start, i - start));
    start = i + 1;
    if (text[i] == ')') return text.remove_prefix(start);
  }
  text = {};
}

// Inside quotes, each quote and backslash is doubled.
void append_field(std::string& key, std::string_view field) {
  if (field.front() != '"') {
    key += field;
    return;
  }
  for (std::size_t i = 1; i + 1 < field.size(); ++i) {
    if (field[i] == '"' || field[i] == '\\') ++i;
    key += field[i];
  }
}

// False if the row has no such key: a part is NULL, or was not logged yet.
bool make_key(std::string& key, std::span<const std::string_view> fields, std::span<const std::size_t> places,
              std::span<const KeyType> types) {
  key.clear();
  for (std::size_t i = 0; i < places.size(); ++i) {
    if (places[i] >= fields.size() || fields[places[i]].empty()) return false;
    if (i > 0) key += kKeySeparator;
    append_field(key, fields[places[i]]);
  }
  normalize_key(key, types);
  return true;
}

std::string percent_encoded(std::string_view text) {
  std::string encoded;
  for (const char c : text) {
    const bool is_plain = c > ' ' && c <= '~' && c != '%';
    encoded += is_plain ? std::string(1, c) : fmt::format("%{:02X}", static_cast<unsigned char>(c));
  }
  return encoded;
}

}  // namespace

LogReader::LogReader(std::span<const Binding> bindings) : sources_(bindings.size()) {
  for (std::size_t i = 0; i < bindings.size(); ++i) {
    if (bindings[i].state.problem.empty())
      keys_[bindings[i].table].push_back({i, bindings[i].places, bindings[i].state.key_types});
  }
}

std::vector<std::string> LogReader::tables() const {
  std::vector<std::string> ids;
  ids.reserve(keys_.size());
  for (const auto& [table, keys] : keys_) ids.push_back(std::to_string(table));
  return ids;
}

void LogReader::read_row(std::int64_t table, int delta, std::string_view records, const Handler& on_change) {
  const auto found = keys_.find(table);
  if (found == keys_.end()) return;
  old_fields_.clear();
  new_fields_.clear();
  take_record(records, old_fields_);
  const bool has_two = !records.empty();
  if (has_two) take_record(records, new_fields_);

  for (const auto& [source, places, types] : found->second) {
    const bool has_old = make_key(old_key_, old_fields_, places, types);
    const bool has_new = has_two && make_key(new_key_, new_fields_, places, types);
    if (!has_two || (has_old && has_new && old_key_ == new_key_)) {
      if (has_old) on_change(source, old_key_, places.empty() ? 0 : delta);
      continue;
    }
    if (has_old) on_change(source, old_key_, -1);
    if (has_new) on_change(source, new_key_, 1);
  }
}

void LogReader::mark_overflow(std::int64_t table, Poll& poll) const {
  const auto found = keys_.find(table);
  if (found == keys_.end()) return;
  for (const auto& [source, places, types] : found->second) {
    poll.changes[source] = places.empty() ? SourceChanges{.changes = {{}}} : SourceChanges{.overflowed = true};
  }
}

bool LogReader::read(const Rows& rows, int first_row, std::string_view seen, Poll& poll) {
  poll.changes.assign(sources_, {});
  if (rows.size() <= first_row) return false;
  const Handler keep = [&](std::size_t source, std::string_view key, int count) {
    auto& changes = poll.changes[source].changes;
    // Saying the same again adds nothing, and is all that a source without columns ever says.
    if (count == 0 && !changes.empty() && changes.back().key == key) return;
    changes.push_back({std::string(key), count});
  };
  const Snapshot known(seen);
  std::multimap<std::uint64_t, std::string_view> messages;
  bool is_state_written = false;
  for (int row = first_row; row < rows.size(); ++row) {
    const auto xid = parse_number<std::uint64_t>(rows.at(row, 0));
    const std::int64_t table = parse_number<std::int64_t>(rows.at(row, 1)).value_or(kStateWritten);
    if (!xid) {
      mark_overflow(table, poll);
    } else if (known.sees(*xid)) {
      continue;
    } else if (table == kStateWritten) {
      is_state_written = true;
    } else if (table == kMessage) {
      messages.emplace(*xid, rows.at(row, 3));
    } else {
      read_row(table, parse_number<int>(rows.at(row, 2)).value_or(0), rows.at(row, 3), keep);
    }
  }
  for (const auto& [xid, text] : messages) poll.messages.push_back(decode_message(text));
  return is_state_written;
}

std::string encode_message(const Message& message) {
  return percent_encoded(message.topic) + ' ' + percent_encoded(message.text);
}

Message decode_message(std::string_view text) {
  const std::string_view topic = take_until(text, ' ');
  return {percent_decoded(topic), percent_decoded(text)};
}

}  // namespace bloomgate::postgres
