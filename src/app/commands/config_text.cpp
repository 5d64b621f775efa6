#include "app/commands/config_text.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <re2/re2.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "admin/key_spelling.hpp"
#include "app/commands/terminal.hpp"
#include "postgres/connection_string.hpp"
#include "postgres/sql_text.hpp"

namespace bloomgate::app {
namespace {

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

void write_key(ConfigText& out, const RouteProposal& found) {
  const gateway::RouteSettings& route = found.route;
  out.field("table", literal(route.watch.keys.source.table));
  out.comment("The key is of type " + admin::describe(found.types) + ".");
  out.field("column", columns_literal(route.watch.keys.source.columns));
  if (route.pattern.empty()) return;
  out.comment("What a key looks like, judging by the table. Other values always go to the origin.");
  out.field("pattern", literal(route.pattern));
  if (route.key_characters.has_any()) {
    std::vector<std::string> items;
    for (const char c : route.key_characters.punctuation) items.push_back(literal(std::string(1, c)));
    if (route.key_characters.unicode) items.push_back(literal("unicode"));
    out.field("key_characters", fmt::format("[{}]", fmt::join(items, ", ")));
  }
}

void write_dependencies(ConfigText& out, const RouteProposal& found) {
  const auto& [entries, unwatchable] = found.dependencies;
  if (entries.empty()) {
    out.field("depends_on", "[]");
  } else {
    out.open(R"("depends_on": [)");
    for (const PlannedDependency& entry : entries) out.line(dependency_line(entry));
    out.close("],");
  }
  if (!unwatchable.empty()) {
    out.comment(fmt::format("It also reads {}, which cannot have a trigger. Raise this to the age that you accept.",
                            fmt::join(unwatchable, ", ")));
    out.field("ttl_s", "0");
  }
  if (found.reads_primary) {
    out.field("settle_ms", "0");
  } else {
    out.comment(R"(If the origin can lag behind a commit by more than a second, set "settle_ms" to that time.)");
  }
}

void write_route(ConfigText& out, const RouteProposal& found, bool has_table_to_itself) {
  const gateway::RouteSettings& route = found.route;
  if (has_table_to_itself) out.field("name", literal(route.watch.keys.source.table));
  if (!route.host.empty()) out.field("host", literal(route.host));
  out.field("path", literal(route.path));
  if (route.watch.keys.has_key()) write_key(out, found);
  if (route.except) {
    out.comment("Paths that fit the template but are not keys. Add any that are missing.");
    out.field("except", literal(*route.except));
  }
  if (route.watch.keys.has_feed) {
    write_dependencies(out, found);
  } else {
    out.comment("A view or a standby cannot have triggers, so answers may lag behind commits by this much.");
    out.field("feed", literal("none"));
    out.field("max_staleness_ms", literal(60'000));
  }
  if (!route.cache.ignore_params.empty()) {
    out.comment("These are usually tracking, but this API may give them a meaning, so they stay in the cache key.");
    out.field("ignore_params", literal(route.cache.ignore_params));
  }
  if (!route.example_queries.empty()) out.field("example_queries", literal(route.example_queries));
  for (const std::string& note : found.notes) out.comment("Note: " + note);
  if (found.needs_override_private) out.comment(R"("override_private": true,)");
  out.field("mode", literal("observe"));
}

void write_redis(ConfigText& out, const std::string& url) {
  static const RE2 with_password("([^/]*//[^:]*:).*(@[^@]*)");
  std::string start;
  std::string end;
  if (url.empty()) {
    out.comment("Redis lets replicas share a cache. Without it, each uses its memory alone.");
    out.comment(R"("redis": "redis://127.0.0.1:6379",)");
  } else if (RE2::FullMatch(url, with_password, &start, &end)) {
    out.comment("The password is left out: set REDIS_PASSWORD, percent-encoded as in a URL.");
    std::string value = literal(start);
    value.pop_back();
    out.field("redis", value + "${REDIS_PASSWORD}" + literal(end).substr(1));
  } else {
    out.field("redis", literal(url));
  }
}

}  // namespace

std::string dependency_line(const PlannedDependency& entry) {
  const auto& [source, from] = entry.dependency;
  std::string line = R"({"table": )" + literal(source.table);
  if (!source.columns.empty()) line += R"(, "column": )" + columns_literal(source.columns);
  std::vector<std::string> starts;
  for (const std::string& column : from.columns) {
    const bool needs_quotes = column.find_first_of(".\"") != std::string::npos;
    starts.push_back(from.table + "." + (needs_quotes ? postgres::identifier(column) : column));
  }
  if (!starts.empty()) line += R"(, "from": )" + columns_literal(starts);
  return line + (entry.remark.empty() ? "}," : "},  // " + entry.remark);
}

std::string config_text(const InitOptions& options, const http::Origin& origin,
                        const std::vector<RouteProposal>& proposals) {
  const std::uint16_t taken = origin.endpoint.port;
  const int port = taken == 8080 || taken == 8081 ? 8090 : 8080;
  ConfigText out;
  out.comment("Next: bloomgate install, check and serve, each with --config and this file's name.");
  out.open("{");
  out.field("listen", literal(fmt::format("127.0.0.1:{}", port)));
  out.field("upstream", literal(options.upstream));
  if (postgres::has_password(options.postgres))
    out.comment("The password is left out: set PGPASSWORD, or use ~/.pgpass.");
  out.field("postgres", literal(postgres::without_password(options.postgres)));
  write_redis(out, options.redis);
  out.comment(R"(The status page and admin API. Beyond loopback, add "token": "${BLOOMGATE_ADMIN_TOKEN}".)");
  out.field("admin", fmt::format(R"({{"listen": "127.0.0.1:{}"}})", port + 1));
  out.comment(
      R"(In "observe" mode everything is forwarded. Once the status page says that a route is ready, use "enforce".)");
  out.comment(
      R"("depends_on" has the other rows that an answer reads. Each of its tables gets a trigger. An entry without a)");
  out.comment(R"("column" is a whole table, any change to which outdates all of the route's answers.)");
  out.comment(
      R"(If no trigger may be installed, a route with a "table" can drop "depends_on" and let answers lag by a bound:)");
  out.comment(R"("feed": "none", "max_staleness_ms": 60000,)");
  if (!options.headers.empty()) {
    out.comment("Requests with a login are not cached. To cache them for each login, name its header in a route:");
    out.comment(R"("key_headers": ["Authorization"],)");
  }
  out.open(R"("routes": [)");
  for (const RouteProposal& found : proposals) {
    if (!found.why_left_out.empty()) {
      out.comment(fmt::format("Left out, and so forwarded: {}: {}", found.route.path, found.why_left_out));
      continue;
    }
    const auto has_same_table = [&](const RouteProposal& other) {
      return other.route.watch.keys.source.table == found.route.watch.keys.source.table;
    };
    out.open("{");
    write_route(out, found, found.route.watch.keys.has_key() && std::ranges::count_if(proposals, has_same_table) == 1);
    out.close("},");
  }
  out.close("],");
  out.close("}");
  return out.text();
}

}  // namespace bloomgate::app
