#include "gateway/routing/route.hpp"

#include <fmt/format.h>

#include "base/error.hpp"
#include "gateway/routing/keys.hpp"

namespace bloomgate::gateway {
namespace {

using Headers = std::vector<std::pair<std::string, std::string>>;

std::string definition_of(const RouteSettings& route, const http::OriginOptions& origin) {
  std::string text;
  const auto add = [&text](const auto&... values) { ((text += fmt::format("{}{}", values, '\0')), ...); };
  const auto add_list = [&add](const std::vector<std::string>& list) {
    add(list.size());
    for (const std::string& item : list) add(item);
  };
  const keyset::WatchSpec& watch = route.watch;
  add(watch.keys.extra_keys.size(), watch.depends_on.size(), route.states_dependencies, route.states_ttl);
  std::vector<postgres::Source> sources = watch.sources();
  for (const postgres::Dependency& dependency : watch.depends_on) sources.push_back(dependency.from);
  for (const postgres::Source& source : sources) {
    add(source.table);
    add_list(source.columns);
  }
  const cache::Policy& policy = route.cache;
  add(route.host, route.path, watch.where, watch.query, watch.keys.has_feed, route.settle.count(), policy.ttl.count(),
      policy.null_ttl.count(), policy.stale_if_error.count(), policy.max_lifetime.count(), policy.override_private,
      policy.compress);
  add_list(policy.ignore_headers);
  add_list(policy.key_headers);
  add_list(policy.ignore_cookies);
  add_list(policy.ignore_params);
  add(http::identity_of(origin, route.path.substr(0, route.path.find_first_of("{?"))));
  const Digest digest = sha256(text);
  return {digest.begin(), digest.begin() + 8};
}

// They must come out of the parser as they went in.
void validate_headers(std::string_view field, const Headers& headers) {
  for (const auto& [name, value] : headers) {
    std::string head;
    http::append_status_line(head, 200);
    http::append_field(head, name, value);
    const auto parsed = http::parse_response(head + "\r\n");
    if (!parsed || parsed->fields.size() != 1 || parsed->fields[0].name != name ||
        parsed->fields[0].value != trim(value)) {
      throw SetupError(fmt::format("{}: \"{}\" is not a valid header", field, name));
    }
    if (parsed->content_length || parsed->fields.is_hop_by_hop(name) || iequals(name, "Date") ||
        iequals(name, "Host")) {
      throw SetupError(fmt::format("{}: the gateway sets {} itself", field, name));
    }
  }
}

}  // namespace

void validate(const RouteSettings& route) {
  const std::size_t parts = PathTemplate(route.path).placeholders() + route.key_from_headers.size();
  const std::size_t columns = route.watch.keys.source.columns.size();
  if (!route.watch.keys.has_key()) return;
  if (parts == 0) throw SetupError("path: needs a placeholder for the key, as in /products/{id}");
  if (parts != columns) {
    throw SetupError(fmt::format("column: names {} column(s), but path and key_from_headers give {} part(s) of the key",
                                 columns, parts));
  }
  const KeyRules compiled(route.pattern);
  for (const std::string& name : route.key_from_headers) validate_headers("key_from_headers", {{name, "x"}});
  if (route.not_found) validate_headers("not_found.headers", route.not_found->headers);
  if (route.preload) {
    validate_headers("preload.headers", route.preload->headers);
    if (route.preload->host.empty() && route.host.empty() && route.watch.query.empty()) {
      throw SetupError("preload.host: is required, since entries are stored by the Host that clients send");
    }
  }
}

void validate(const RouteSettings& route, const std::vector<postgres::KeyType>& types) {
  if (std::ranges::none_of(types, postgres::is_text)) return;
  if (route.pattern.empty()) {
    throw SetupError(R"(pattern: is required for a text key, to say what one looks like, such as "[a-z0-9-]+")");
  }
  if (!route.except) {
    throw SetupError(R"(except: is required for a text key: list sibling paths such as ["search"], or [] for none)");
  }
}

Route::Route(RouteSettings configured, const Settings& gateway)
    : settings(std::move(configured)), path(settings.path), mode(settings.mode) {
  validate(settings);
  auto& key_headers = settings.cache.key_headers;
  key_headers.insert(key_headers.end(), settings.key_from_headers.begin(), settings.key_from_headers.end());
  for (const std::string& name : path.parameter_names()) settings.cache.ignore_params.push_back("!" + name);
  advisors = std::make_shared<std::deque<CacheAdvisor>>(gateway.threads);
  definition = definition_of(settings, gateway.origin);
  table.set(std::make_shared<TableState>());
  if (settings.not_found) {
    fixed_not_found.emplace(*settings.not_found);
  } else if (!settings.watch.query.empty()) {
    fixed_not_found.emplace();
  }
}

// Without a feed, max_staleness_ms bounds every lifetime, whatever the answer reads.
bool Route::may_set_lifetimes(const TableState& state) const {
  const bool knows_its_rows =
      settings.states_dependencies || !has_feed() || (state.is_known && state.unlisted_joins.empty());
  return knows_its_rows && !learned->has_stopped_storing();
}

std::string Route::why_not_storing() const {
  const auto state = table.get();
  if (learned->has_stopped_storing()) return learned->why_stopped();
  if (!may_set_lifetimes(*state)) return state->is_known ? state->unlisted_joins : "the table has not been seen yet";
  std::string why_not;
  const auto sites = learned->strangers.records().get();
  for (const auto& [site, record] : *sites) {
    if (record->why_not.empty()) return {};
    why_not = record->why_not;
  }
  return why_not;
}

bool Route::applies_to(std::string_view host) const {
  const std::string& wanted = settings.host;
  return wanted.empty() || (istarts_with(host, wanted) && (host.size() == wanted.size() || host[wanted.size()] == ':'));
}

}  // namespace bloomgate::gateway
