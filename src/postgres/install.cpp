#include "postgres/install.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <thread>

#include "base/hash.hpp"
#include "postgres/sql_text.hpp"
#include "postgres/table.hpp"

namespace bloomgate::postgres {
namespace {

constexpr std::string_view kSchema =
#include "embedded/format.sql.inc"
    "\n"
#include "embedded/log.sql.inc"
    "\n"
#include "embedded/triggers.sql.inc"
    "\n"
#include "embedded/poll.sql.inc"
    "\n"
#include "embedded/modes.sql.inc"
    "\n"
#include "embedded/access.sql.inc"
    ;

// The application's writes queue behind a lock that we wait for. The advisory lock keeps two installs apart.
constexpr std::string_view kLocking =
    "SET LOCAL lock_timeout = '200ms';\nSET LOCAL client_min_messages = warning;\n"
    "DO $$ BEGIN PERFORM pg_advisory_xact_lock(hashtextextended('bloomgate.install', 0)); END $$;\n";

constexpr Duration kStepTimeout = 30s;

// SQL for the schema's comment. It changes with our scripts, and when an object is dropped or altered.
std::string seal() {
  return fmt::format(
      R"('bloomgate change feed {:016x}/' || hashtext(concat(
    (SELECT string_agg(prosrc, '' ORDER BY proname, prosrc) FROM pg_proc
     WHERE pronamespace = to_regnamespace('bloomgate') AND NOT proname ^@ 'bloomgate_'),
    (SELECT string_agg(concat(relname, relrowsecurity, relreplident, tgenabled), '' ORDER BY relname, tgname)
     FROM pg_class LEFT JOIN pg_trigger ON tgrelid = pg_class.oid WHERE relnamespace = to_regnamespace('bloomgate')))))",
      hash64(kSchema));
}

std::string schema_step() {
  return fmt::format("{}\nDO $$ BEGIN\n  EXECUTE format('COMMENT ON SCHEMA bloomgate IS %L', {});\nEND $$;\n", kSchema,
                     seal());
}

std::string watch_step(const Source& source) {
  const Spellings table = table_spellings(source.table);
  std::vector<std::string> as_typed;
  std::vector<std::string> folded;
  for (const auto& column : source.columns) {
    Spellings spellings = column_spellings(column);
    as_typed.push_back(std::move(spellings.as_typed));
    folded.push_back(std::move(spellings.folded));
  }
  return fmt::format("SELECT bloomgate.watch({}, {}, {}, {});\n", literal(table.as_typed), literal(table.folded),
                     array_literal(as_typed), array_literal(folded));
}

// One for each table, with the columns of all its keys.
std::vector<std::string> watch_steps(const InstallRequest& request) {
  std::map<std::string, std::vector<std::string>> tables;
  for (const Source& source : request.sources) {
    std::vector<std::string>& columns = tables[source.table];
    for (const std::string& column : source.columns) {
      if (std::ranges::count(columns, column) == 0) columns.push_back(column);
    }
  }
  std::vector<std::string> steps;
  steps.reserve(tables.size());
  for (const auto& [table, columns] : tables) steps.push_back(watch_step({table, columns}));
  return steps;
}

// What follows the schema. Each is a transaction, so that one table is locked at a time, and returns what it did.
std::vector<std::string> later_steps(const InstallRequest& request) {
  std::vector<std::string> steps = watch_steps(request);
  for (const auto& role : request.readers)
    steps.push_back(fmt::format("SELECT bloomgate.grant_reader({});\n", literal(role)));
  steps.emplace_back("SELECT bloomgate.grant_owners();\n");
  steps.emplace_back("SELECT bloomgate.reseed();\n");
  return steps;
}

// Runs steps, each again and again while it cannot get its locks.
class Migration {
 public:
  Migration(const std::string& connection_string, Duration lock_wait)
      : connection_(connection_string), lock_wait_(lock_wait) {
    connection().require_primary();
  }

  Connection& connection() {
    connection_.set_deadline(steady_now() + kStepTimeout);
    return connection_;
  }

  Result run(const std::string& step) {
    const Instant give_up = steady_now() + lock_wait_;
    for (;;) {
      try {
        return connection().run_writing(std::string(kLocking) + step);
      } catch (const Setback& setback) {
        if (setback.sqlstate != "55P03") throw;
        if (steady_now() >= give_up) {
          throw Outage(
              "a long transaction holds a lock on a watched table: end it (see pg_stat_activity) and try again");
        }
      } catch (const Refusal& refusal) {
        if (refusal.sqlstate != "42501") throw;
        throw SetupError(
            fmt::format("{}: this needs a role that owns the tables and the schema bloomgate, or may create that "
                        "schema. Connect as one with --postgres URL; or else "
                        "\"bloomgate install --dry-run\" prints the SQL for a DBA",
                        refusal.what()));
      }
      std::this_thread::sleep_for(500ms);
    }
  }

 private:
  Connection connection_;
  Duration lock_wait_;
};

}  // namespace

std::vector<std::string> install(const std::string& connection_string, const InstallRequest& request,
                                 Duration lock_wait) {
  Migration migration(connection_string, lock_wait);
  for (const Source& source : request.sources) {
    const Table table = find_table(migration.connection(), source);
    if (!table.can_have_feed()) {
      throw SetupError(fmt::format(
          R"({} is not a plain or partitioned table, so it cannot be followed: set "feed": "none")", table.name));
    }
  }

  std::vector<std::string> done;
  const std::string is_sealed = "SELECT obj_description(to_regnamespace('bloomgate'), 'pg_namespace') = " + seal();
  if (migration.run(is_sealed).value() != "t") {
    migration.run(schema_step());
    done.emplace_back("set up the schema bloomgate, with the change log");
  }
  const auto run = [&](const std::string& step) {
    const Result result = migration.run(step);
    for (const Row& row : result.rows) {
      if (!row[0].empty()) done.push_back(row[0]);
    }
    return result.rows.size();
  };
  for (const std::string& step : later_steps(request)) run(step);
  while (run("SELECT bloomgate.upgrade_triggers(1)") > 0) {
  }
  return done;
}

std::string install_script(const InstallRequest& request) {
  std::vector<std::string> steps = later_steps(request);
  steps.insert(steps.begin(), schema_step());
  steps.emplace_back("SELECT bloomgate.upgrade_triggers();\n");
  std::string script =
      "-- bloomgate's change feed. Run it as the tables' owner: psql -v ON_ERROR_STOP=1 -f FILE\n"
      "-- It is safe to run again, as you must if a lock times out.\n";
  for (const std::string& step : steps) {
    script += fmt::format("\nBEGIN ISOLATION LEVEL READ COMMITTED READ WRITE;\n{}{}COMMIT;\n", kLocking, step);
  }
  return script;
}

bool uninstall(const std::string& connection_string, Duration lock_wait) {
  Migration migration(connection_string, lock_wait);
  const std::string functions = "FROM pg_proc WHERE pronamespace = to_regnamespace('bloomgate') AND ";
  if (migration.run("SELECT " + functions + "proname = 'feed_format'").rows.empty()) return false;

  // A role named bloomgate creates its tables in this schema unless it says otherwise.
  const Result strangers = migration.run(
      "SELECT relname FROM pg_class WHERE relnamespace = to_regnamespace('bloomgate') AND relkind IN ('r', 'p') "
      "AND relpersistence = 'p' AND relname NOT IN ('change_log', 'feed_state')");
  if (!strangers.rows.empty()) {
    throw SetupError(fmt::format("the table bloomgate.{} is not the change feed's: move it to another schema first",
                                 strangers.value()));
  }
  for (const Row& row : migration.run("SELECT proname " + functions + "proname ^@ 'bloomgate_'").rows) {
    migration.run(fmt::format("DROP FUNCTION IF EXISTS bloomgate.{}() CASCADE", identifier(row[0])));
  }
  migration.run("DROP SCHEMA IF EXISTS bloomgate CASCADE");
  return true;
}

}  // namespace bloomgate::postgres
