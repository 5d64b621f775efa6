#include "app/commands/init.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <re2/re2.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "admin/key_spelling.hpp"
#include "app/commands/database_checks.hpp"
#include "app/commands/origin_survey.hpp"
#include "app/commands/terminal.hpp"
#include "gateway/routing/keys.hpp"
#include "postgres/connection_string.hpp"

namespace bloomgate::app {
namespace {

constexpr std::size_t kKeysForPattern = 1000;

// What was found out.
struct Proposal {
  postgres::TableInfo table;
  std::vector<postgres::KeyType> types;
  bool can_have_feed = true;
  http::OriginOptions origin;
  gateway::RouteSettings route;
  OriginSurvey survey;

  const postgres::Source& source() const { return route.watch.keys.source; }
};

std::vector<std::string> placeholder_names(const std::string& path) {
  static const RE2 placeholder(R"(\{([^}]*)\})");
  std::vector<std::string> names;
  re2::StringPiece rest(path);
  for (std::string name; RE2::FindAndConsume(&rest, placeholder, &name);) names.push_back(name);
  return names;
}

bool are_key_columns(postgres::Catalog& catalog, const postgres::Source& source) {
  try {
    return !catalog.key_types(source).empty();
  } catch (const SetupError&) {
    return false;
  }
}

std::vector<std::string> find_key(postgres::Catalog& catalog, const postgres::TableInfo& table,
                                  const std::string& path) {
  std::vector<std::string> names = placeholder_names(path);
  if (names.empty()) throw SetupError("--path needs a placeholder for the key, as in '/products/{id}'");
  if (are_key_columns(catalog, {table.name, names})) return names;
  if (table.primary_key.size() == names.size()) return table.primary_key;
  throw SetupError(
      fmt::format("{} has no primary key that fits the path: give --column for each placeholder", table.name));
}

std::vector<std::string> text_parts(const std::vector<std::string>& keys, const std::vector<postgres::KeyType>& types) {
  std::vector<std::string> texts;
  for (const std::string& key : keys) {
    const gateway::Parts parts = gateway::split_key(key);
    for (std::size_t i = 0; i < types.size(); ++i) {
      if (types[i] == postgres::KeyType::text) texts.emplace_back(parts.at(i));
    }
  }
  return texts;
}

http::Origin parse_upstream(const std::string& url) {
  try {
    return http::Origin::parse(url);
  } catch (const SetupError& fault) {
    throw SetupError(fmt::format("--upstream: {}", fault.what()));
  }
}

Proposal investigate(const InitOptions& options) {
  Proposal found;
  found.origin.origins = {parse_upstream(options.upstream)};
  postgres::Catalog catalog(options.postgres);
  found.table = catalog.table(options.table);
  found.can_have_feed = found.table.can_have_feed && !catalog.server().is_standby;

  gateway::RouteSettings& route = found.route;
  route.path = options.path;
  route.watch.keys.source = {found.table.name,
                             options.columns.empty() ? find_key(catalog, found.table, route.path) : options.columns};
  gateway::validate(route);
  found.types = catalog.key_types(found.source());
  std::vector<std::string> keys = catalog.some_keys(found.source(), kKeysForPattern);
  const bool has_text = std::ranges::count(found.types, postgres::KeyType::text) > 0;
  if (has_text) route.pattern = propose_pattern(text_parts(keys, found.types));

  keys.resize(std::min(keys.size(), kKeysToTry));
  found.survey = survey_origin(found.origin, route, found.types, keys);
  if (!found.survey.better_path.empty()) {
    route.path = found.survey.better_path;
    found.survey = survey_origin(found.origin, route, found.types, keys);
    found.survey.findings.push_back({Finding::Level::ok, "the path's trailing slash is as the origin wants it"});
  }
  if (has_text) route.except.emplace();
  if (has_text && found.types.size() == 1) route.except = find_sibling_paths(found.origin, route);
  return found;
}

// As a config spells it.
std::string literal(const nlohmann::json& value) {
  std::string text = value.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  RE2::GlobalReplace(&text, R"(\$\{)", "$${");
  return text;
}

std::string columns_literal(const std::vector<std::string>& columns) {
  return columns.size() == 1 ? literal(columns.front()) : literal(columns);
}

class ConfigText {
 public:
  void line(std::string_view text) { text_ += fmt::format("{:{}}{}\n", "", indent_, printable(text)); }
  void comment(std::string_view text) { line(fmt::format("// {}", text)); }
  void field(std::string_view name, std::string_view value) { line(fmt::format("\"{}\": {},", name, value)); }
  void open(std::string_view text) {
    line(text);
    indent_ += 2;
  }
  void close(std::string_view text) {
    indent_ -= 2;
    line(text);
  }
  const std::string& text() const { return text_; }

 private:
  std::string text_;
  std::size_t indent_ = 0;
};

// A table that refers to the key invalidates single entries, so it is switched on. Others are left as comments.
void write_dependencies(ConfigText& out, const Proposal& found) {
  std::vector<std::string> lines;
  const auto add = [&](std::string line) {
    if (std::ranges::find(lines, line) == lines.end()) lines.push_back(std::move(line));
  };
  const auto add_whole = [&](const std::string& table) {
    if (table != found.table.name)
      add(fmt::format(R"(// {{"table": {}}},  // any change drops the cache)", literal(table)));
  };
  for (const postgres::ForeignKey& key : found.table.referenced_by) {
    if (key.to.columns == found.source().columns) {
      add(fmt::format(R"({{"table": {}, "column": {}}},)", literal(key.from.table), columns_literal(key.from.columns)));
    } else {
      add_whole(key.from.table);
    }
  }
  for (const postgres::ForeignKey& key : found.table.references) add_whole(key.to.table);
  if (lines.empty()) return;
  out.comment("From foreign keys. List the tables that the answer draws on, and no others: each gets a trigger.");
  out.open(R"("depends_on": [)");
  for (const std::string& line : lines) out.line(line);
  out.close("],");
}

void write_route(ConfigText& out, const Proposal& found) {
  const gateway::RouteSettings& route = found.route;
  out.field("name", literal(found.table.name));
  out.field("path", literal(route.path));
  out.field("table", literal(found.table.name));
  out.comment("The key is of type " + admin::describe(found.types) + ".");
  out.field("column", columns_literal(found.source().columns));
  if (route.except) {
    out.comment("What a key looks like, judging by the table. Other values always go to the origin.");
    out.field("pattern", literal(route.pattern));
    out.comment("Paths that fit the template but are not keys. Add any that are missing.");
    out.field("except", literal(*route.except));
  }
  if (found.can_have_feed) {
    write_dependencies(out, found);
    out.comment("If no trigger may be installed, drop any depends_on, and let answers lag by a bound of your choice:");
    out.comment(R"("feed": "none", "max_staleness_ms": 60000,)");
  } else {
    out.comment("A view or a standby cannot have triggers, so answers may lag behind commits by this much.");
    out.field("feed", literal("none"));
    out.field("max_staleness_ms", literal(60'000));
  }
  for (const Finding& finding : found.survey.findings) {
    if (finding.level != Finding::Level::ok) out.comment("Note: " + finding.text);
  }
  if (found.survey.needs_override_private) out.comment(R"("override_private": true,)");
  out.comment(R"(Everything is forwarded. Once "bloomgate status" shows no disagreements, change this to "enforce".)");
  out.field("mode", literal("observe"));
}

std::string write_config(const InitOptions& options, const Proposal& found) {
  const std::uint16_t taken = found.origin.origins.front().endpoint.port;
  const int port = taken == 8080 || taken == 8081 ? 8090 : 8080;
  ConfigText out;
  out.comment("Next: bloomgate install, check and serve, each with --config and this file's name.");
  out.open("{");
  out.field("listen", literal(fmt::format("127.0.0.1:{}", port)));
  out.field("upstream", literal(options.upstream));
  if (postgres::has_password(options.postgres))
    out.comment("The password is left out: set PGPASSWORD, or use ~/.pgpass.");
  out.field("postgres", literal(postgres::without_password(options.postgres)));
  out.comment("Redis lets replicas share a cache. Without it, each uses its memory alone.");
  out.comment(R"("redis": "redis://127.0.0.1:6379",)");
  out.comment(R"(The status page and admin API. Beyond loopback, add "token": "${BLOOMGATE_ADMIN_TOKEN}".)");
  out.field("admin", fmt::format(R"({{"listen": "127.0.0.1:{}"}})", port + 1));
  out.open(R"("routes": [)");
  out.open("{");
  write_route(out, found);
  out.close("},");
  out.close("],");
  out.close("}");
  return out.text();
}

}  // namespace

std::string propose_pattern(const std::vector<std::string>& texts) {
  static const RE2 canonical("[A-Za-z0-9_-]+");
  std::string seen;
  for (const std::string& text : texts) {
    if (RE2::FullMatch(text, canonical)) seen += text;
  }
  std::string ranges;
  for (const char* range : {"A-Z", "a-z", "0-9", "_", "-"}) {
    if (seen.empty() || RE2::PartialMatch(seen, fmt::format("[{}]", range))) ranges += range;
  }
  return fmt::format("[{}]+", ranges);
}

void init(const InitOptions& options) {
  const Proposal found = investigate(options);
  for (const Finding& finding : found.survey.findings) fmt::print(stderr, "{}\n", printable(finding.text));
  fmt::print("{}", write_config(options, found));
}

}  // namespace bloomgate::app
