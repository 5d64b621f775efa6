#include "postgres/report.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/hash.hpp"
#include "base/text.hpp"
#include "postgres/key_text.hpp"
#include "postgres/sql_text.hpp"
#include "postgres/table.hpp"

namespace bloomgate::postgres {
namespace {

constexpr std::string_view kFormat = "1";

void require_known_format(std::string_view format) {
  if (format == kFormat) return;
  throw SetupError(fmt::format(
      "the installed change feed has format {}, and this bloomgate knows format {}: upgrade bloomgate, or run "
      "\"bloomgate uninstall\" and then \"bloomgate install\"",
      format, kFormat));
}

std::uint64_t number(std::string_view text) {
  return parse_number<std::uint64_t>(text).value_or(0);
}

std::uint64_t fingerprint_of(std::string_view text) {
  return hash64(text) | 1U;
}

// As bloomgate.clock(), from "xmin:xmax:open,open".
std::uint64_t clock_of(std::string_view snapshot) {
  take_until(snapshot, ':');
  const std::uint64_t xmax = number(take_until(snapshot, ':'));
  return xmax - (snapshot.empty() ? 0 : 1 + static_cast<std::uint64_t>(std::ranges::count(snapshot, ',')));
}

Report parse_heading(std::string_view line) {
  require_known_format(take_until(line, '\t'));
  Report report{.backend = std::string(take_until(line, '\t')), .poll = {.moved = true}};
  Poll& poll = report.poll;
  poll.cursor.snapshot = take_until(line, '\t');
  poll.cursor.clock = clock_of(poll.cursor.snapshot);
  poll.cursor.epoch = number(take_until(line, '\t'));
  poll.horizon = number(take_until(line, '\t'));
  if (!line.empty()) {
    poll.problem = fmt::format(
        "transaction {} was prepared before the change log started afresh, so its changes may be unlogged: find it in "
        "pg_prepared_xacts, and commit it or roll it back",
        line);
  }
  return report;
}

std::string percent_encoded(std::string_view text) {
  std::string encoded;
  for (const char c : text) {
    const bool is_plain = c > ' ' && c <= '~' && c != '%';
    encoded += is_plain ? std::string(1, c) : fmt::format("%{:02X}", static_cast<unsigned char>(c));
  }
  return encoded;
}

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (std::size_t i = 0; i < text.size(); ++i) {
    auto byte = static_cast<unsigned char>(text[i]);
    if (byte == '%' && i + 2 < text.size()) {
      std::from_chars(text.data() + i + 1, text.data() + i + 3, byte, 16);
      i += 2;
    }
    decoded += static_cast<char>(byte);
  }
  return decoded;
}

}  // namespace

void require_feed(Connection& connection) {
  require_primary(connection);
  const Row found = connection
                        .run(R"(SELECT current_database(), quote_literal(current_user),
                  (SELECT has_schema_privilege(pronamespace, 'USAGE') FROM pg_proc
                   WHERE proname = 'feed_format' AND pronamespace = to_regnamespace('bloomgate')))")
                        .rows[0];
  const auto& [database, role, usable] = std::tie(found[0], found[1], found[2]);
  if (usable.empty()) {
    throw SetupError(
        fmt::format("the change feed is not installed in database {}: run \"bloomgate install\"", database));
  }
  if (usable == "t") {
    require_known_format(connection.run("SELECT bloomgate.feed_format()").value());
    try {
      if (connection.run("SELECT bloomgate.is_reader(current_user)").value() == "t") return;
    } catch (const Refusal& refusal) {
      throw SetupError(fmt::format("the change feed is damaged ({}): run \"bloomgate install\"", refusal.what()));
    }
  }
  throw SetupError(fmt::format(
      "role {0} may not use the change feed: as the role that installed it, run SELECT bloomgate.grant_reader({0})",
      role));
}

Binding bind_source(Connection& connection, const Source& source) {
  Binding binding{.columns = source.columns.size()};
  Spellings name{"pg_catalog.none", "pg_catalog.none"};
  std::vector<std::string> columns;
  // One source's fault must not keep the others from being followed.
  try {
    require_schema_usage(connection, source.table);
    for (const auto& column : source.columns) {
      // Both spellings, so that the fingerprint changes when either appears.
      const Spellings spellings = column_spellings(column);
      columns.insert(columns.end(), {spellings.as_typed, spellings.folded});
    }
    name = table_spellings(source.table);
    binding.is_watchable = true;
    const Table table = find_table(connection, source);
    columns = table.columns;
    const Row row = connection
                        .run(fmt::format("SELECT bloomgate.source_id({0}, {1}), bloomgate.problem({0}, {1})", table.oid,
                                         array_literal(columns)))
                        .rows[0];
    binding.id = row[0];
    binding.state.problem = row[1];
    if (row[1].empty()) binding.state.key_types = table.key_types;
  } catch (const SetupError& error) {
    if (!connection.in_transaction()) throw;
    binding.state.problem = error.what();
  }
  const Row row =
      connection
          .run(fmt::format("SELECT source, bloomgate.fingerprint(source) "
                           "FROM CAST(ROW({}, {}, {}, {}) AS bloomgate.watched_source) source",
                           binding.id, literal(name.as_typed), literal(name.folded), array_literal(columns)))
          .rows[0];
  binding.argument = row[0];
  binding.seen = fingerprint_of(row[1]);
  if (binding.state.problem.empty()) binding.state.fingerprint = binding.seen;
  return binding;
}

std::string sources_argument(std::span<const Binding> bindings) {
  std::vector<std::string> arguments;
  for (const Binding& binding : bindings) arguments.push_back(binding.argument);
  return array_literal(arguments);
}

Report parse_report(std::string_view text, std::span<const Binding> bindings) {
  Report report = parse_heading(take_until(text, '\n'));
  Poll& poll = report.poll;
  while (!text.empty()) {
    std::string_view line = take_until(text, '\n');
    const std::string_view tag = take_until(line, '\t');
    if (tag == "m") {
      poll.messages.push_back(decode_message(line));
    } else if (tag == "s" && poll.states.size() < bindings.size()) {
      poll.states.push_back({.fingerprint = fingerprint_of(take_until(line, '\t'))});
      poll.changes.push_back({.overflowed = take_until(line, '\t') == "t"});
      poll.states.back().layout = hash64(line);
    } else if (const auto count = parse_number<int>(tag); count && !poll.changes.empty()) {
      Change& change = poll.changes.back().changes.emplace_back(Change{.count = *count});
      decode_key(change.key, line, bindings[poll.changes.size() - 1].columns);
    } else {
      break;
    }
  }
  if (!text.empty() || poll.states.size() != bindings.size()) {
    throw SetupError("the change feed's report cannot be read: run \"bloomgate install\"");
  }
  return report;
}

Poll current_position(Connection& connection) {
  return parse_report(connection.run("SELECT bloomgate.report(NULL, '{}', 0)").value(), {}).poll;
}

void decode_key(std::string& key, std::string_view escaped, std::size_t columns) {
  key.clear();
  append_unescaped(key, escaped, '\t');
  if (columns <= 1) return;
  const std::string line = std::exchange(key, {});
  append_unescaped(key, line);
}

std::string encode_message(const Message& message) {
  return percent_encoded(message.topic) + ' ' + percent_encoded(message.text);
}

Message decode_message(std::string_view text) {
  const std::string_view topic = take_until(text, ' ');
  return {percent_decoded(topic), percent_decoded(text)};
}

}  // namespace bloomgate::postgres
