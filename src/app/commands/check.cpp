#include "app/commands/check.hpp"

#include <fmt/format.h>

#include <array>
#include <cstdlib>
#include <future>
#include <set>

#include "app/commands/database_checks.hpp"
#include "app/commands/origin_survey.hpp"
#include "app/commands/terminal.hpp"
#include "base/random.hpp"
#include "gateway/routing/keys.hpp"
#include "redis/client.hpp"

namespace bloomgate::app {
namespace {

using Level = Finding::Level;

class Checklist {
 public:
  explicit Checklist(std::string config_path) : config_path_(std::move(config_path)) {}

  void add(std::string_view subject, const Finding& finding) {
    // One cause, such as a missing feed, can fail a test for each table.
    if (!shown_.emplace(subject, finding.text).second) return;
    constexpr std::array kLabels{"ok", "WARN", "FAIL"};
    const auto level = static_cast<std::size_t>(finding.level);
    ++counts_.at(level);
    const std::string text = naming_config(finding.text, config_path_);
    fmt::print("{:<5} {}: {}\n", kLabels.at(level), printable(subject), printable(text));
    std::fflush(stdout);
  }

  // The test returns what it found, or throws the fault.
  bool passes(std::string_view subject, const std::function<std::string()>& test) {
    try {
      add(subject, {Level::ok, test()});
      return true;
    } catch (const std::runtime_error& fault) {
      add(subject, {Level::fault, fault.what()});
      return false;
    }
  }

  int conclude() const {
    const auto [passed, warnings, faults] = counts_;
    fmt::print("\nPassed: {}. Warnings: {}. Faults: {}.\n", passed, warnings, faults);
    return faults == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
  }

 private:
  std::string config_path_;
  std::array<int, 3> counts_{};
  std::set<std::pair<std::string, std::string>> shown_;
};

std::string check_certificates(const gateway::Settings& settings) {
  if (settings.tls) net::make_server_tls(*settings.tls);
  net::make_client_tls(settings.origin.trust);
  return "the certificates can be read";
}

// A write, since a replica or a restricted user would answer PING and still cache nothing.
std::string check_redis(redis::Options options) {
  options.timeout = std::max<Duration>(options.timeout, 2s);
  const std::string key = fmt::format("bloomgate:check:{:x}", secret_random());
  const redis::Reply reply = redis::send_and_wait(options, {"SET", key, "1", "PX", "1000"});
  if (!reply.ok()) throw SetupError(fmt::format(R"({}: start Redis, or mend "redis")", reply.text));
  return "it accepts writes";
}

std::string check_server(postgres::Catalog& catalog) {
  try {
    const postgres::ServerInfo server = catalog.server();
    return fmt::format("version {}, database {}, role {}{}", server.version, server.database, server.role,
                       server.is_standby ? ", a standby" : "");
  } catch (const postgres::Outage& outage) {
    throw SetupError(fmt::format(R"({}: start PostgreSQL, or mend "postgres")", outage.what()));
  }
}

// Not among the checks before serving, since a gateway does without its preload.
std::string check_preload(const keyset::RegistryOptions& options, const gateway::RouteSettings& route) {
  using Pool = postgres::LookupPool;
  std::promise<std::pair<std::vector<std::string>, std::string>> answer;
  Pool pool({.connection_string = options.connection_string, .connections = 1, .timeout = options.lookup_timeout});
  pool.list_keys(route.preload->query, 1, std::make_shared<Pool::Executor>([](const Pool::Task& task) { task(); }),
                 [&answer](std::vector<std::string> keys, std::string failure) {
                   answer.set_value({std::move(keys), std::move(failure)});
                 });
  const auto [keys, failure] = answer.get_future().get();
  if (!failure.empty()) throw SetupError("preload: " + failure);
  if (keys.empty()) return "preload.query works, and names no key yet";
  const postgres::Source& source = route.watch.keys.source;
  if (gateway::split_key(keys.front()).size() != source.columns.size()) {
    throw SetupError(fmt::format("preload.query must select the key's columns and no others: {}", describe(source)));
  }
  return "preload.query works";
}

std::vector<Finding> survey_route(const Config& config, const admin::KeySetSettings& set, postgres::Catalog& catalog) {
  const postgres::Source& source = set.watch.keys.source;
  std::vector<Finding> findings;
  const gateway::RouteSettings* route = find_route(config, set.name);
  if (route != nullptr && route->watch.query.empty()) {
    findings =
        survey_origin(config.gateway.origin, *route, catalog.key_types(source), catalog.some_keys(source, kKeysToTry))
            .findings;
  }
  if (!catalog.is_indexed(source)) {
    findings.push_back(
        {Level::warning, "each lookup scans the table: CREATE INDEX CONCURRENTLY ON " + describe(source)});
  }
  return findings;
}

void check_key_set(Checklist& list, const Config& config, const admin::KeySetSettings& set,
                   postgres::Catalog& catalog) {
  const std::vector<DatabaseCheck> checks = database_checks(config, set);
  for (const DatabaseCheck& test : checks) {
    if (!list.passes(set.name, [&] { return test(catalog); }) && &test == &checks.front()) return;
  }
  if (const gateway::RouteSettings* route = find_route(config, set.name); route != nullptr && route->preload) {
    list.passes(set.name, [&] { return check_preload(config.registry, *route); });
  }
  for (const Finding& finding : survey_route(config, set, catalog)) list.add(set.name, finding);
}

}  // namespace

int check(const std::string& config_path, bool offline) {
  Checklist list(config_path);
  Config config;
  const auto load = [&] {
    config = load_config(config_path);
    return fmt::format("valid; routes: {}, key sets: {}", config.gateway.routes.size(), config.key_sets.size());
  };
  if (!list.passes("config", load)) return list.conclude();
  if (config.gateway.tls || !config.gateway.origin.trust.ca_file.empty()) {
    list.passes("tls", [&] { return check_certificates(config.gateway); });
  }
  if (offline) return list.conclude();

  if (config.gateway.redis) list.passes("redis", [&] { return check_redis(*config.gateway.redis); });
  postgres::Catalog catalog(config.registry.connection_string);
  if (!list.passes("postgres", [&] { return check_server(catalog); })) return list.conclude();
  for (const admin::KeySetSettings& set : all_key_sets(config)) check_key_set(list, config, set, catalog);
  return list.conclude();
}

}  // namespace bloomgate::app
