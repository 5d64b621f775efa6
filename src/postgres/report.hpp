#pragma once

#include <span>
#include <string>
#include <string_view>

#include "postgres/connection.hpp"
#include "postgres/feed.hpp"

// The client's side of sql/poll.sql.
namespace bloomgate::postgres {

// Throws SetupError unless the feed is installed, in a known format, on a primary, and open to this role.
void require_feed(Connection& connection);

// A source as the feed's functions take it, and its state, which holds for as long as `seen` is reported.
struct Binding {
  std::string id = "-1";  // of no source, if the table or a column is missing
  std::string argument;   // a bloomgate.watched_source
  std::size_t columns = 0;
  std::uint64_t seen = 0;     // the fingerprint, problem or not
  bool is_watchable = false;  // if not, the fingerprint cannot show that the problem was mended
  SourceState state;
};

// Call it in a transaction with one snapshot, so that the state and the fingerprint belong together.
Binding bind_source(Connection& connection, const Source& source);

struct Report {
  std::string backend;
  Poll poll;  // its states hold only fingerprints and layouts
};

// The `sources` argument of bloomgate.poll().
std::string sources_argument(std::span<const Binding> bindings);
Report parse_report(std::string_view text, std::span<const Binding> bindings);

// Where the transaction's snapshot stands.
Poll current_position(Connection& connection);

// Sets `key` from a log row's key, which is escaped once more for transport.
void decode_key(std::string& key, std::string_view escaped, std::size_t columns);

// As printable ASCII, which any database encoding can hold.
std::string encode_message(const Message& message);
Message decode_message(std::string_view text);

}  // namespace bloomgate::postgres
