#include "app/commands/check.hpp"

#include <fmt/format.h>

#include <array>
#include <cstdlib>
#include <future>
#include <set>

#include "app/commands/check_reads.hpp"
#include "app/commands/database_checks.hpp"
#include "app/commands/origin_survey.hpp"
#include "app/commands/terminal.hpp"
#include "base/random.hpp"
#include "gateway/routing/keys.hpp"
#include "http/blocking_client.hpp"
#include "redis/client.hpp"

namespace bloomgate::app {
namespace {

using Level = Finding::Level;

class Checklist {
 public:
  explicit Checklist(std::string config_path) : config_path_(std::move(config_path)) {}

  void add(std::string_view subject, const Finding& finding, const std::vector<std::string>& lines_to_paste = {}) {
    // One cause, such as a missing feed, can fail a test for each table.
    if (!shown_.emplace(subject, finding.text).second) return;
    constexpr std::array kLabels{"ok", "WARN", "FAIL"};
    const auto level = static_cast<std::size_t>(finding.level);
    ++counts_.at(level);
    const std::string text = naming_config(finding.text, config_path_);
    fmt::print("{:<5} {}: {}\n", kLabels.at(level), printable(subject), printable(text));
    for (const std::string& line : lines_to_paste) fmt::print("        {}\n", printable(line));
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

// A route's own checks show only that some backend answers. A lone one with no health path is left to them.
void check_backends(Checklist& list, const http::OriginOptions& upstream, const net::TlsTrust& trust) {
  if (upstream.name.empty() && upstream.origins.size() < 2 && upstream.health_path.empty()) return;
  const std::string field = upstream.name.empty() ? "upstream" : "upstreams." + upstream.name;
  const bool has_path = !upstream.health_path.empty();
  for (const http::Origin& origin : upstream.origins) {
    list.passes(field, [&] {
      const auto result = http::ask_backend(upstream, origin, trust);
      if (!result.failure.empty()) {
        throw SetupError(
            fmt::format(R"({} does not answer ({}): start it, or mend "url")", origin.url(), result.failure));
      }
      if (has_path && result.response.status >= 400) {
        throw SetupError(fmt::format(R"({} answers {} for {}, so it would be ejected: mend "health_path")",
                                     origin.url(), result.response.status, upstream.health_path));
      }
      return origin.url() + " answers";
    });
  }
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

// A standby is named by the feed's own check.
void check_writable(Checklist& list, const Config& config, postgres::Catalog& catalog) {
  const auto has_feed = [](const admin::KeySetSettings& set) { return set.watch.keys.has_feed; };
  const postgres::ServerInfo server = catalog.server();
  if (!server.is_read_only || server.is_standby || std::ranges::none_of(all_key_sets(config), has_feed)) return;
  list.add("postgres", {Level::fault,
                        "this role's transactions are read-only, so the gateway can neither prune the change log nor "
                        "pass a purge to other replicas: set default_transaction_read_only to off for it"});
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

// A join's table is searched by its column, and so is a table that a join starts from.
std::vector<postgres::Source> searched_sources(const keyset::WatchSpec& watch) {
  std::vector<postgres::Source> sources;
  if (watch.keys.has_key()) sources.push_back(watch.keys.source);
  for (const postgres::Dependency& each : watch.depends_on) {
    const auto starts_here = [&](const postgres::Dependency& other) { return other.from.table == each.source.table; };
    if (each.is_join() || (!each.source.columns.empty() && std::ranges::any_of(watch.depends_on, starts_here))) {
      sources.push_back(each.source);
    }
  }
  return sources;
}

void check_route(Checklist& list, const Config& config, gateway::RouteSettings route, const CheckOptions& options,
                 postgres::Catalog& catalog, ReadsCheck& reads) {
  const postgres::Source& source = route.watch.keys.source;
  if (route.host.empty()) route.host = options.host;
  if (const std::string advice = unlisted_joins(catalog, route); !advice.empty()) {
    list.add(route.name, {Level::warning, advice});
  }
  if (route.watch.keys.has_key() && std::ranges::none_of(catalog.key_types(source), postgres::is_text)) {
    for (const std::string& unused : config.unused_unless_text.at(route.name))
      list.add("config", {Level::fault, unused});
  }
  if (route.preload) list.passes(route.name, [&] { return check_preload(config.registry, route); });
  if (route.watch.keys.has_key() && route.watch.query.empty()) {
    const OriginSurvey survey =
        survey_origin(config.gateway.origin, route, catalog.key_types(source), catalog.varied_keys(source));
    for (const Finding& finding : survey.findings) list.add(route.name, finding);
  }
  for (const ReadsFinding& found : reads.check(route)) list.add(route.name, found.finding, found.lines_to_paste);
}

void check_key_set(Checklist& list, const Config& config, const admin::KeySetSettings& set, const CheckOptions& options,
                   postgres::Catalog& catalog, ReadsCheck& reads) {
  const std::vector<DatabaseCheck> checks = database_checks(config, set);
  for (const DatabaseCheck& test : checks) {
    if (!list.passes(set.name, [&] { return test(catalog); }) && &test == &checks.front() && set.watch.keys.has_key())
      return;
  }
  try {
    for (const postgres::Source& source : searched_sources(set.watch)) {
      if (catalog.is_indexed(source)) continue;
      list.add(set.name,
               {Level::warning, "each lookup scans the table: CREATE INDEX CONCURRENTLY ON " + describe(source)});
    }
    if (const gateway::RouteSettings* route = find_route(config, set.name)) {
      check_route(list, config, *route, options, catalog, reads);
    }
  } catch (const std::runtime_error& fault) {
    list.add(set.name, {Level::fault, fault.what()});
  }
}

}  // namespace

int check(const std::string& config_path, const CheckOptions& options) {
  const Headers login = parse_headers(options.headers);
  Checklist list(config_path);
  Config config;
  const auto load = [&] {
    config = load_config(config_path);
    return fmt::format("valid; routes: {}, key sets: {}", config.gateway.routes.size(), config.key_sets.size());
  };
  if (!list.passes("config", load)) return list.conclude();
  for (const std::string& unused : config.unused_settings) list.add("config", {Level::fault, unused});
  if (config.gateway.tls || !config.gateway.origin.trust.ca_file.empty()) {
    list.passes("tls", [&] { return check_certificates(config.gateway); });
  }
  if (options.offline) return list.conclude();

  if (config.gateway.redis) list.passes("redis", [&] { return check_redis(*config.gateway.redis); });
  const http::OriginOptions& upstream = config.gateway.origin;
  check_backends(list, upstream, upstream.trust);
  for (const http::OriginOptions& named : upstream.named) check_backends(list, named, upstream.trust);
  postgres::Catalog catalog(config.registry.connection_string);
  if (!list.passes("postgres", [&] { return check_server(catalog); })) return list.conclude();
  check_writable(list, config, catalog);
  ReadsCheck reads(catalog, config.gateway, login);
  for (const admin::KeySetSettings& set : all_key_sets(config))
    check_key_set(list, config, set, options, catalog, reads);
  return list.conclude();
}

}  // namespace bloomgate::app
