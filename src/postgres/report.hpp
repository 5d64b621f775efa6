#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.hpp"
#include "postgres/connection.hpp"
#include "postgres/feed.hpp"

// The client's side of sql/poll.sql.
namespace bloomgate::postgres {

// NULL arrives as empty text.
inline std::uint64_t number_or_zero(std::string_view text) {
  return parse_number<std::uint64_t>(text).value_or(0);
}

// Throws SetupError unless the feed is installed, in this version's format, on a primary, and open to this role.
void require_feed(Connection& connection);

// A source as the feed's functions take it, and its state, which holds for as long as `seen` is reported.
struct Binding {
  std::int64_t table = -1;          // its ID in the log
  std::vector<std::size_t> places;  // of the key's columns among those that are logged
  std::string argument;             // a bloomgate.watched_source
  std::uint64_t seen = 0;           // the fingerprint, problem or not
  SourceState state;

  // The fingerprint can change only with one of these.
  std::vector<std::string> members;          // the OIDs of the table and its descendants
  std::string logger;                        // the trigger's function, if it exists
  std::vector<std::string> unsettled_names;  // spellings that a new table could take over
};

// Call it in a transaction with one snapshot, so that the state and the fingerprint belong together.
Binding bind_source(Connection& connection, const Source& source);

// The first row of bloomgate.report().
struct Report {
  std::string server;
  bool is_read_only = false;
  Poll poll;  // without changes; its states hold only fingerprints and layouts
};

// The `sources` argument of bloomgate.report().
std::string sources_argument(std::span<const Binding> bindings);
Report parse_report(std::string_view text, std::size_t sources);

// Where the transaction's snapshot stands.
Poll current_position(Connection& connection);

}  // namespace bloomgate::postgres
