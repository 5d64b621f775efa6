#include "app/config/config.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <system_error>

#include "app/config/field.hpp"
#include "app/config/route_config.hpp"
#include "app/config/schema.hpp"
#include "app/config/unused_settings.hpp"
#include "app/config/upstream_config.hpp"
#include "app/process.hpp"
#include "base/text.hpp"
#include "postgres/connection_string.hpp"

namespace bloomgate::app {
namespace {

constexpr std::size_t kKilobyte = 1024;
constexpr std::size_t kMegabyte = 1024 * kKilobyte;
constexpr std::size_t kMaxConfigBytes = kMegabyte;

bool is_variable_name(std::string_view name) {
  return !name.empty() && std::ranges::all_of(name, [](char c) { return is_alphanumeric(c) || c == '_'; });
}

// Replaces each ${NAME} or ${NAME:-default}. $${ stands for a literal ${.
std::string expand(std::string_view text, const std::string& path, const Environment& environment) {
  std::string expanded;
  for (std::size_t start = text.find("${"); start != std::string_view::npos; start = text.find("${")) {
    const std::string_view before = text.substr(0, start);
    expanded += before;
    text.remove_prefix(start + 2);
    if (before.ends_with('$')) {
      expanded += '{';
      continue;
    }
    const bool is_closed = text.find('}') != std::string_view::npos;
    const std::string_view inside = take_until(text, '}');
    const std::string name(inside.substr(0, inside.find(":-")));
    if (!is_closed || !is_variable_name(name)) refuse(path, "write ${NAME} for a variable, or $${ for a literal ${");
    auto value = environment(name);
    if (name.size() < inside.size() && value.value_or("").empty()) value = inside.substr(name.size() + 2);
    if (!value) refuse(path, fmt::format("the environment variable {} is not set", name));
    expanded += *value;
  }
  return expanded.append(text);
}

void expand_all(Json& value, const std::string& path, const Environment& environment) {
  if (value.is_string()) value = expand(value.get<std::string>(), path, environment);
  if (value.is_object()) {
    for (const auto& field : value.items()) expand_all(field.value(), field_path(path, field.key()), environment);
  }
  if (value.is_array()) {
    for (std::size_t i = 0; i < value.size(); ++i) expand_all(value[i], item_path(path, i), environment);
  }
}

// As in Go and Docker, ":8080" means every address.
net::Endpoint endpoint(const Field& field) {
  const std::string text = field.text();
  const auto parsed = net::Endpoint::parse(text.starts_with(':') ? "0.0.0.0" + text : text);
  if (!parsed) field.refuse("must be a host and a port, such as 127.0.0.1:8080, 0.0.0.0:8080 or [::1]:8080");
  return *parsed;
}

admin::Options admin_options(const Field& field) {
  admin::Options options;
  if (field["listen"]) options.listen = endpoint(field["listen"]);
  field["token"].read(options.token);
  return options;
}

class ConfigReader {
 public:
  ConfigReader(const Json& document, const std::string& directory) : top_(&document), directory_(directory) {}

  Config read() && {
    read_listener();
    read_postgres();
    read_cache();
    read_limits(top_["limits"]);
    read_timeouts(top_["timeouts"]);
    read_origin();
    read_admin(top_["admin"]);
    read_log(top_["log"]);
    read_routes_and_key_sets(top_, config_);
    require_needed_upstream();
    config_.unused_settings = unused_settings(top_, config_);
    config_.unused_unless_text = settings_for_text_keys(top_, config_);
    return std::move(config_);
  }

 private:
  std::string file_name(const Field& field) const { return field ? (directory_ / field.text()).string() : ""; }

  net::TlsTrust trust(const Field& field) const {
    net::TlsTrust trust{.ca_file = file_name(field["ca_file"])};
    field["verify"].read(trust.verify);
    return trust;
  }

  void read_listener() {
    gateway::Settings& settings = config_.gateway;
    settings.listen = top_["listen"] ? endpoint(top_["listen"]) : net::Endpoint{"127.0.0.1", 8080};
    settings.threads = usable_cores();
    top_["threads"].read(settings.threads);
    top_["io_uring"].read(settings.io_uring);
    top_["debug_headers"].read(settings.debug_headers);
    if (const Field tls = top_["tls"]) settings.tls = {file_name(tls["certificate"]), file_name(tls["key"])};
    for (const Field& proxy : top_["trusted_proxies"].items()) {
      const auto network = net::Network::parse(proxy.text());
      if (!network) proxy.refuse("must be an address or a network, such as 10.0.0.0/8");
      settings.trusted_proxies.push_back(*network);
    }
    if (const Field field = top_["rate_limit"]) {
      gateway::RateLimitSettings limit{.misses_only = field["charge"].is("misses")};
      field["per_second"].read(limit.rate.per_second);
      limit.rate.burst = std::max(1.0, limit.rate.per_second);
      field["burst"].read(limit.rate.burst);
      settings.rate_limit = limit;
    }
  }

  void read_origin() {
    http::OriginOptions& options = config_.gateway.origin;
    options.trust = trust(top_["upstream_tls"]);
    read_upstreams(top_, config_.gateway.listen, options);
  }

  void require_needed_upstream() const {
    const auto& routes = config_.gateway.routes;
    const bool has_nothing_else = routes.empty() && config_.key_sets.empty();
    const bool is_used = std::ranges::any_of(routes, [](const auto& route) { return route.watch.query.empty(); });
    if (!top_["upstream"] && (is_used || has_nothing_else)) {
      top_["upstream"].refuse(R"(is required, unless every route has "source": "postgres")");
    }
  }

  void read_postgres() {
    keyset::RegistryOptions& options = config_.registry;
    top_["postgres"].parse_with(postgres::validate_connection_string);
    top_["postgres"].read(options.connection_string);
    top_["share_filters"].read(options.share_filters);
    top_["fence"]["polls_per_second"].read(options.polls_per_second);
    top_["fence"]["timeout_ms"].read_milliseconds(options.fence_timeout);
    if (const std::string time = top_["rebuild_at"].text(); !time.empty()) {
      options.rebuild_at = 1h * std::stoi(time) + 1min * std::stoi(time.substr(time.size() - 2));
    }
  }

  void read_cache() {
    top_["cache"]["memory_mb"].read_bytes(config_.gateway.store.memory_bytes, kMegabyte);
    top_["cache"]["max_entry_kb"].read_bytes(config_.gateway.store.max_entry_bytes, kKilobyte);
    if (top_["redis"]) config_.gateway.redis = redis_options(top_["redis"]);
  }

  static redis::Options merge_redis_urls(const std::vector<Field>& urls) {
    redis::Options merged = urls.front().parse_with(redis::Options::parse);
    for (std::size_t i = 1; i < urls.size(); ++i) {
      redis::Options other = urls[i].parse_with(redis::Options::parse);
      merged.nodes.push_back(other.nodes.front());
      other.nodes = merged.nodes;
      if (other != merged) urls[i].refuse("may differ from the first URL only in its host and port");
    }
    return merged;
  }

  redis::Options redis_options(const Field& field) const {
    const Field urls = field.is_object() ? field["url"] : field;
    redis::Options options = merge_redis_urls(urls.items());
    options.trust = trust(field);
    field["timeout_ms"].read_milliseconds(options.timeout);
    field["sentinel"].read(options.master_name);
    field["sentinel_password"].read(options.sentinel_password);
    bool is_cluster = false;
    field["cluster"].read(is_cluster);

    if (field["sentinel"]) {
      if (is_cluster) field["cluster"].refuse(R"(cannot be combined with "sentinel")");
      options.topology = redis::Topology::sentinel;
    } else if (field["sentinel_password"]) {
      field["sentinel_password"].refuse(R"(is used only with "sentinel")");
    } else if (is_cluster) {
      if (options.database != 0) urls.refuse("a Redis Cluster has only database 0");
      options.topology = redis::Topology::cluster;
    } else if (options.nodes.size() > 1) {
      urls.refuse(R"(several URLs need "sentinel" or "cluster")");
    }
    if (field["ca_file"] && !options.secure) field["ca_file"].refuse("is used only with a rediss:// URL");
    return options;
  }

  void read_limits(const Field& limits) {
    gateway::Settings& settings = config_.gateway;
    limits["header_kb"].read_bytes(settings.clients.max_head_bytes, kKilobyte);
    limits["connections"].read(settings.clients.max_connections);
    limits["origin_concurrency"].read(settings.origin.max_concurrent);
    limits["origin_queue"].read(settings.origin.max_queued);
    limits["narrow_concurrency"].read(settings.narrow_lane.max_concurrent);
    limits["narrow_errors_per_second"].read(settings.narrow_lane.errors_per_second);
    limits["postgres_connections"].read(config_.registry.lookup_connections);
    limits["postgres_queue"].read(config_.registry.max_queued_lookups);
  }

  void read_timeouts(const Field& timeouts) {
    gateway::Settings& settings = config_.gateway;
    timeouts["client_header_ms"].read_milliseconds(settings.clients.head_timeout);
    timeouts["client_stall_ms"].read_milliseconds(settings.clients.stall_timeout);
    timeouts["client_idle_ms"].read_milliseconds(settings.clients.idle_timeout);
    timeouts["origin_connect_ms"].read_milliseconds(settings.origin.connect_timeout);
    timeouts["origin_stall_ms"].read_milliseconds(settings.origin.stall_timeout);
    timeouts["origin_queue_ms"].read_milliseconds(settings.origin.queue_timeout);
    timeouts["postgres_ms"].read_milliseconds(config_.registry.lookup_timeout);
    timeouts["drain_ms"].read_milliseconds(config_.drain_timeout);
  }

  void read_admin(const Field& field) {
    const admin::Options& options = config_.admin = admin_options(field);
    if (options.token.empty() && !admin::is_loopback(options.listen.host)) {
      field["token"].refuse("is required unless admin.listen is a loopback address");
    }
    if (options.listen == config_.gateway.listen && options.listen.port != 0) {
      field["listen"].refuse(R"(must differ from "listen")");
    }
  }

  void read_log(const Field& field) {
    log::Options& options = config_.log;
    if (field["level"].is("debug")) options.level = log::Level::debug;
    if (field["level"].is("warning")) options.level = log::Level::warning;
    if (field["level"].is("error")) options.level = log::Level::error;
    if (field["format"].is("json")) options.format = log::Format::json;
    options.access_path = field["access"].is("-") ? "-" : file_name(field["access"]);
  }

  Field top_;
  std::filesystem::path directory_;
  Config config_;
};

std::string read_file(const std::string& path) {
  std::string text(kMaxConfigBytes + 1, '\0');
  std::ifstream file(path, std::ios::binary);
  file.read(text.data(), static_cast<std::streamsize>(text.size()));
  if (!file.is_open() || file.bad()) throw SetupError("cannot be read: " + std::generic_category().message(errno));
  text.resize(static_cast<std::size_t>(file.gcount()));
  return text;
}

std::optional<std::string> process_variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value != nullptr ? std::optional<std::string>(value) : std::nullopt;
}

}  // namespace

Config parse_config(std::string_view text, const std::string& directory, const Environment& environment) {
  if (text.size() > kMaxConfigBytes) throw SetupError("is larger than 1 MB, the limit for a config");
  Json document = parse_jsonc(text);
  expand_all(document, "", environment);
  check_against_schema(document);
  return ConfigReader(document, directory).read();
}

Config load_config(const std::string& path) {
  try {
    const std::string text = read_file(path);
    return parse_config(text, std::filesystem::absolute(path).parent_path(), process_variable);
  } catch (const SetupError& fault) {
    throw SetupError(fmt::format("{}: {}", path, fault.what()));
  }
}

admin::Options load_admin_options(const std::string& path) {
  try {
    const Json document = parse_jsonc(read_file(path));
    Json section = document.contains("admin") ? document.at("admin") : Json::object();
    expand_all(section, "admin", process_variable);
    check_against_schema(section, "admin");
    return admin_options(Field(&section, "admin"));
  } catch (const SetupError& fault) {
    throw SetupError(
        fmt::format("{}: {}; give --config FILE, or reach the gateway with --admin URL", path, fault.what()));
  }
}

std::vector<std::string_view> changes_needing_restart(const Config& running, const Config& wanted) {
  std::vector<std::string_view> changed;
  const auto compare = [&](std::string_view name, auto value_in) {
    if (value_in(running) != value_in(wanted)) changed.push_back(name);
  };
  compare("listen", [](const Config& c) { return c.gateway.listen; });
  compare("io_uring", [](const Config& c) { return c.gateway.io_uring; });
  compare("threads", [](const Config& c) { return c.gateway.threads; });
  compare("redis", [](const Config& c) { return c.gateway.redis; });
  compare("cache.memory_mb", [](const Config& c) { return c.gateway.store.memory_bytes; });
  compare("cache.max_entry_kb", [](const Config& c) { return c.gateway.store.max_entry_bytes; });
  compare("postgres", [](const Config& c) { return c.registry.connection_string; });
  compare("rebuild_at", [](const Config& c) { return c.registry.rebuild_at; });
  compare("fence.polls_per_second", [](const Config& c) { return c.registry.polls_per_second; });
  compare("fence.timeout_ms", [](const Config& c) { return c.registry.fence_timeout; });
  compare("share_filters", [](const Config& c) { return c.registry.share_filters; });
  compare("limits.postgres_connections", [](const Config& c) { return c.registry.lookup_connections; });
  compare("limits.postgres_queue", [](const Config& c) { return c.registry.max_queued_lookups; });
  compare("timeouts.postgres_ms", [](const Config& c) { return c.registry.lookup_timeout; });
  compare("admin.listen", [](const Config& c) { return c.admin.listen; });
  compare("log.level", [](const Config& c) { return c.log.level; });
  compare("log.format", [](const Config& c) { return c.log.format; });
  compare("log.access", [](const Config& c) { return c.log.access_path; });
  return changed;
}

std::vector<admin::KeySetSettings> all_key_sets(const Config& config) {
  std::vector<admin::KeySetSettings> sets;
  sets.reserve(config.gateway.routes.size() + config.key_sets.size());
  for (const auto& route : config.gateway.routes) sets.push_back({route.name, route.watch, route.max_staleness});
  sets.insert(sets.end(), config.key_sets.begin(), config.key_sets.end());
  return sets;
}

}  // namespace bloomgate::app
