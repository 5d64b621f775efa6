#include "postgres/report.hpp"

#include <fmt/core.h>

#include "base/hash.hpp"
#include "base/text.hpp"
#include "postgres/snapshot.hpp"
#include "postgres/sql_text.hpp"
#include "postgres/table.hpp"

namespace bloomgate::postgres {
namespace {

constexpr std::string_view kFormat = "2";

// A name is settled if no table could be found ahead of the one that it finds now.
constexpr std::string_view kDescribeTrigger = R"(
  SELECT bloomgate.table_id({0}), bloomgate.problem({0}, {1}), array_to_string(bloomgate.places({0}, {1}), ' '),
         to_regclass({2}) = {0} AND (cardinality(parse_ident({2})) > 1 OR current_schema() =
           (SELECT nspname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE pg_class.oid = {0})))";

constexpr std::string_view kDescribeSource = R"(
  SELECT source, bloomgate.fingerprint(source),
         (SELECT string_agg(member::text, ' ') FROM bloomgate.members(bloomgate.root(source))),
         (SELECT proname FROM pg_proc WHERE oid = to_regproc('bloomgate.bloomgate_' || to_hex(source.id)))
  FROM CAST(ROW({}, {}, {}, {}) AS bloomgate.watched_source) source)";

void require_known_format(std::string_view format) {
  if (format == kFormat) return;
  if (format == "1") {
    throw SetupError(
        "the change feed was installed by an older bloomgate: run \"bloomgate install\", which upgrades it");
  }
  throw SetupError(fmt::format(
      "the installed change feed has format {}, and this bloomgate knows format {}: upgrade bloomgate, or run "
      "\"bloomgate uninstall\" and then \"bloomgate install\"",
      format, kFormat));
}

std::uint64_t fingerprint_of(std::string_view text) {
  return hash64(text) | 1U;
}

Report parse_heading(std::string_view line) {
  require_known_format(take_until(line, '\t'));
  Report report{.server = std::string(take_until(line, '\t')), .poll = {.moved = true}};
  report.is_read_only = take_until(line, '\t') == "on";
  Poll& poll = report.poll;
  poll.cursor.snapshot = take_until(line, '\t');
  poll.cursor.clock = Snapshot(poll.cursor.snapshot).clock();
  poll.cursor.epoch = number_or_zero(take_until(line, '\t'));
  poll.horizon = number_or_zero(take_until(line, '\t'));
  if (!line.empty()) {
    poll.problem = fmt::format(
        "transaction {} was prepared before the change log started afresh, so its changes may be unlogged: find it in "
        "pg_prepared_xacts, and commit it or roll it back",
        line);
  }
  return report;
}

}  // namespace

void require_feed(Connection& connection) {
  connection.require_primary();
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
      const Row access =
          connection
              .run(
                  "SELECT bloomgate.is_reader(current_user), row_security_active('bloomgate.change_log') "
                  "OR row_security_active('bloomgate.feed_state')")
              .rows[0];
      if (access[1] == "t") throw SetupError("row-level security hides the change log: run \"bloomgate install\"");
      if (access[0] == "t") return;
    } catch (const Refusal& refusal) {
      throw SetupError(fmt::format("the change feed is damaged ({}): run \"bloomgate install\"", refusal.what()));
    }
  }
  throw SetupError(fmt::format(
      "role {0} may not use the change feed: as the role that installed it, run SELECT bloomgate.grant_reader({0})",
      role));
}

Binding bind_source(Connection& connection, const Source& source) {
  Binding binding;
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
    binding.unsettled_names = {name.as_typed, name.folded};
    const Table table = find_table(connection, source);
    columns = table.columns;
    const Row row =
        connection.run(fmt::format(kDescribeTrigger, table.oid, array_literal(columns), literal(name.as_typed)))
            .rows[0];
    binding.table = parse_number<std::int64_t>(row[0]).value_or(-1);
    binding.state.problem = row[1];
    if (row[1].empty()) binding.state.key_types = table.key_types;
    for (std::string_view places = row[2]; !places.empty();)
      binding.places.push_back(number_or_zero(take_until(places, ' ')));
    if (row[3] == "t") binding.unsettled_names.clear();
  } catch (const SetupError& error) {
    if (!connection.in_transaction()) throw;
    binding.state.problem = error.what();
  }
  const Row row = connection
                      .run(fmt::format(kDescribeSource, binding.table, literal(name.as_typed), literal(name.folded),
                                       array_literal(columns)))
                      .rows[0];
  binding.argument = row[0];
  binding.seen = fingerprint_of(row[1]);
  if (binding.state.problem.empty()) binding.state.fingerprint = binding.seen;
  for (std::string_view members = row[2]; !members.empty();) binding.members.emplace_back(take_until(members, ' '));
  binding.logger = row[3];
  return binding;
}

std::string sources_argument(std::span<const Binding> bindings) {
  std::vector<std::string> arguments;
  for (const Binding& binding : bindings) arguments.push_back(binding.argument);
  return array_literal(arguments);
}

Report parse_report(std::string_view text, std::size_t sources) {
  Report report = parse_heading(take_until(text, '\n'));
  while (!text.empty()) {
    std::string_view line = take_until(text, '\n');
    const std::uint64_t fingerprint = fingerprint_of(take_until(line, '\t'));
    report.poll.states.push_back({.fingerprint = fingerprint, .layout = hash64(line)});
  }
  if (report.poll.states.size() != sources) {
    throw SetupError("the change feed's report cannot be read: run \"bloomgate install\"");
  }
  return report;
}

Poll current_position(Connection& connection) {
  return parse_report(connection.run("SELECT key FROM bloomgate.report(NULL, '{}', 0)").value(), 0).poll;
}

}  // namespace bloomgate::postgres
