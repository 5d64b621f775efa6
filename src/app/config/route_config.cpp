#include "app/config/route_config.hpp"

#include <fmt/format.h>
#include <re2/re2.h>

#include <array>
#include <map>

#include "admin/modes.hpp"
#include "app/config/field.hpp"
#include "base/text.hpp"

namespace bloomgate::app {
namespace {

// Those that mean nothing for a list.
constexpr auto kKeyFields = std::to_array<std::string_view>(
    {"extra_keys", "filter", "false_positive_rate", "feed", "where", "key_from_headers", "source", "query",
     "null_ttl_s", "pattern", "key_characters", "odd_keys", "not_found", "reveal_existence", "preload", "column"});

postgres::Source read_source(const Field& field) {
  return {field["table"].text(), field["column"].texts()};
}

// A table whose columns, if it names any, hold the route's key.
postgres::Source read_keyed_table(const Field& field, const postgres::Source& main) {
  postgres::Source source = read_source(field);
  if (!source.columns.empty() && source.columns.size() != main.columns.size()) {
    field["column"].refuse(fmt::format("must name as many columns as the key has: {}", main.columns.size()));
  }
  return source;
}

// "table.column", or a list of those with one table.
postgres::Source read_from(const Field& field) {
  static const RE2 table_and_column(R"re(((?:"[^"]*"|[^"])+)\.((?:"[^"]*")+|[^".]+))re");
  postgres::Source from;
  for (const Field& item : field.items()) {
    std::string table;
    if (!RE2::FullMatch(item.text(), table_and_column, &table, &from.columns.emplace_back())) {
      item.refuse("must be written as table.column, such as products.brand_id");
    }
    if (!from.table.empty() && from.table != table) item.refuse("must be of the same table as the columns before it");
    from.table = table;
  }
  return from;
}

postgres::Dependency read_dependency(const Field& field, const keyset::KeySetSpec& keys) {
  if (!keys.has_key() && (field["column"] || field["from"])) {
    field.refuse(R"(must name only a "table", since a route without a key depends on whole tables)");
  }
  if (!field["from"]) return {read_keyed_table(field, keys.source)};
  postgres::Dependency join{read_source(field), read_from(field["from"])};
  if (join.source.columns.size() != join.from.columns.size()) {
    field["column"].refuse(fmt::format(R"(must name as many columns as "from" does: {})", join.from.columns.size()));
  }
  return join;
}

// A route has either a table and a column, or neither and is a list.
void check_key_fields(const Field& route) {
  if (route["table"]) {
    if (!route["column"]) route["column"].refuse("is required");
    return;
  }
  if (route["column"] || route["depends_on"].items().empty()) {
    route["table"].refuse(R"(is required, unless the route is a list and names its tables in "depends_on")");
  }
  for (const std::string_view name : kKeyFields) {
    if (const Field field = route[std::string(name)]) field.refuse(R"(has no effect on a route without a "table")");
  }
}

// What routes and key sets have in common.
admin::KeySetSettings read_key_set(const Field& field) {
  admin::KeySetSettings set{.name = field["name"].text()};
  field["max_staleness_ms"].read_milliseconds(set.max_staleness);
  field["where"].read(set.watch.where);

  keyset::KeySetSpec& keys = set.watch.keys;
  keys.source = read_source(field);
  for (const Field& item : field["extra_keys"].items()) keys.extra_keys.push_back(read_keyed_table(item, keys.source));
  field["false_positive_rate"].read(keys.false_positive_rate);
  if (field["filter"].is("counting")) keys.filter = keyset::FilterKind::counting;
  if (!field["feed"].is("none")) return set;

  if (set.max_staleness == 0s) {
    field["max_staleness_ms"].refuse(R"(must be set above 0 with "feed": "none", which cannot see changes at once)");
  }
  if (keys.filter == keyset::FilterKind::counting) field["filter"].refuse("a counting filter needs the feed");
  if (!field["depends_on"].items().empty()) field["depends_on"].refuse("needs the feed");
  keys.has_feed = false;
  keys.max_age_without_feed = set.max_staleness;
  return set;
}

cache::Policy read_policy(const Field& route, const keyset::KeySetSpec& keys) {
  cache::Policy policy;
  route["ttl_s"].read_seconds(policy.ttl);
  route["null_ttl_s"].read_seconds(policy.null_ttl);
  route["stale_if_error_s"].read_seconds(policy.stale_if_error);
  route["ignore_headers"].read(policy.ignore_headers);
  route["ignore_cookies"].read(policy.ignore_cookies);
  route["ignore_params"].read(policy.ignore_params);
  route["key_headers"].read(policy.key_headers);
  route["override_private"].read(policy.override_private);
  route["compress"].read(policy.compress);
  if (!keys.has_feed) policy.max_lifetime = keys.max_age_without_feed;
  return policy;
}

gateway::FixedAnswer read_answer(const Field& field) {
  gateway::FixedAnswer answer;
  field["status"].read(answer.status);
  field["headers"].read_pairs(answer.headers);
  field["body"].read(answer.body);
  return answer;
}

gateway::Preload read_preload(const Field& field) {
  gateway::Preload preload;
  field["query"].read(preload.query);
  field["host"].read(preload.host);
  field["headers"].read_pairs(preload.headers);
  field["per_second"].read(preload.per_second);
  field["limit"].read(preload.limit);
  return preload;
}

std::string read_query(const Field& route) {
  const Field query = route["query"];
  const bool from_postgres = route["source"].is("postgres");
  if (from_postgres && !query) query.refuse(R"(is required with "source": "postgres": it says what to publish)");
  if (!from_postgres && query) query.refuse(R"(is used only with "source": "postgres")");
  return query.text();
}

gateway::RouteSettings read_route(const Field& field) {
  if (!field["path"]) field["path"].refuse("is required");
  check_key_fields(field);
  const admin::KeySetSettings set = read_key_set(field);
  gateway::RouteSettings route;
  route.host = to_lower(field["host"].text());
  route.path = field["path"].text();
  route.name = set.name.empty() ? route.host + route.path : set.name;
  route.max_staleness = set.max_staleness;
  route.watch = set.watch;
  route.states_dependencies = static_cast<bool>(field["depends_on"]);
  for (const Field& item : field["depends_on"].items()) {
    route.watch.depends_on.push_back(read_dependency(item, set.watch.keys));
  }
  route.watch.query = read_query(field);
  route.cache = read_policy(field, set.watch.keys);
  route.states_ttl = static_cast<bool>(field["ttl_s"]);
  field["example_queries"].read(route.example_queries);
  route.reject_odd_keys = field["odd_keys"].is("reject");
  route.mode = admin::parse_mode(field["mode"].text()).value_or(route.mode);
  field["key_from_headers"].read(route.key_from_headers);
  field["settle_ms"].read_milliseconds(route.settle);
  field["pattern"].read(route.pattern);
  for (const std::string& item : field["key_characters"].texts()) {
    item == "unicode" ? void(route.key_characters.unicode = true) : void(route.key_characters.punctuation += item);
  }
  field["reveal_existence"].read(route.reveal_existence);
  if (field["except"]) route.except = field["except"].texts();
  if (field["not_found"]) route.not_found = read_answer(field["not_found"]);
  if (field["preload"]) route.preload = read_preload(field["preload"]);
  try {
    gateway::validate(route);
  } catch (const SetupError& fault) {
    throw SetupError(fmt::format("{}.{}", field.path(), fault.what()));
  }
  return route;
}

// Equal for two routes that match the same requests.
std::string shape_of(const gateway::RouteSettings& route) {
  static const RE2 placeholder(R"(\{[^}]*\})");
  std::string shape = route.host + route.path;
  RE2::GlobalReplace(&shape, placeholder, "{}");
  return shape;
}

// Remembers where each value was first seen.
class UniqueValues {
 public:
  explicit UniqueValues(std::string_view fault) : fault_(fault) {}

  void add(const std::string& value, const Field& owner, const std::string& field_name) {
    const auto [first, is_new] = owners_.emplace(value, owner.path());
    if (!is_new) owner[field_name].refuse(fmt::format("{} {}", fault_, first->second));
  }

 private:
  std::string_view fault_;
  std::map<std::string, std::string> owners_;
};

}  // namespace

void read_routes_and_key_sets(const Field& document, Config& config) {
  UniqueValues names("is already the name of");
  UniqueValues shapes("matches the same requests as");
  const Field defaults = document["defaults"];
  for (const char* name : {"name", "path"}) {
    if (defaults[name]) defaults[name].refuse("belongs in a route, since no two can share it");
  }
  for (const Field& own : document["routes"].items()) {
    const bool is_list = !own["table"] && !defaults["table"];
    const Field field = own.with_defaults(defaults, is_list ? kKeyFields : std::span<const std::string_view>());
    const gateway::RouteSettings& route = config.gateway.routes.emplace_back(read_route(field));
    shapes.add(shape_of(route), field, "path");
    names.add(route.name, field, "name");
  }
  for (const Field& field : document["key_sets"].items()) {
    names.add(config.key_sets.emplace_back(read_key_set(field)).name, field, "name");
  }
}

}  // namespace bloomgate::app
