#include "app/commands/init.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <re2/re2.h>

#include <algorithm>

#include "app/commands/config_text.hpp"
#include "app/commands/database_checks.hpp"
#include "app/commands/measure/key_finder.hpp"
#include "app/commands/terminal.hpp"
#include "gateway/routing/path_template.hpp"

namespace bloomgate::app {
namespace {

http::Origin parse_upstream(const std::string& url) {
  try {
    return http::Origin::parse(url);
  } catch (const SetupError& fault) {
    throw SetupError(fmt::format("--upstream: {}", fault.what()));
  }
}

// Equal for two paths that match the same requests, whatever their trailing slashes.
std::string shape_of(std::string path) {
  RE2::GlobalReplace(&path, R"(\{[^}]*\})", "{}");
  if (path.ends_with('/')) path.pop_back();
  return path;
}

void add_path(std::vector<ApiPath>& paths, ApiPath path) {
  const auto same =
      std::ranges::find(paths, shape_of(path.path), [](const ApiPath& each) { return shape_of(each.path); });
  if (same == paths.end()) return paths.push_back(std::move(path));
  for (std::string& query : path.queries) {
    if (std::ranges::count(same->queries, query) == 0) same->queries.push_back(std::move(query));
  }
}

// A query without a placeholder is an example of what clients send, and no part of the route.
ApiPath parse_path(const std::string& text) {
  try {
    const gateway::PathTemplate checked(text);
  } catch (const SetupError& fault) {
    throw SetupError(fmt::format("--{}", fault.what()));
  }
  std::string_view query = text;
  const std::string path(take_until(query, '?'));
  if (query.find('{') != std::string_view::npos) return {.path = text, .queries = {""}};
  return {.path = path, .queries = {std::string(query)}};
}

// Those with fewer placeholders come first, since the first route that fits a request gets it.
std::vector<ApiPath> gather_paths(const InitOptions& options, const http::Origin& origin) {
  if (options.paths.empty() && options.openapi.empty()) {
    throw SetupError("give the API's paths, as in --path '/products/{id}', or its description with --openapi");
  }
  std::vector<ApiPath> paths;
  for (const std::string& text : options.paths) add_path(paths, parse_path(text));
  if (!options.openapi.empty()) {
    for (ApiPath& path : load_openapi(options.openapi, origin, options.host, parse_headers(options.headers))) {
      add_path(paths, std::move(path));
    }
  }
  std::ranges::stable_sort(paths, {}, [](const ApiPath& each) { return placeholder_names(each.path).size(); });
  if (!options.table.empty() && (paths.empty() || placeholder_names(paths.back().path).empty())) {
    throw SetupError("--table is for a path with a placeholder for the key, as in '/products/{id}'");
  }
  return paths;
}

void report(const RouteProposal& found) {
  const keyset::KeySetSpec& keys = found.route.watch.keys;
  std::set<std::string> tables;
  for (const PlannedDependency& entry : found.dependencies.entries) tables.insert(entry.dependency.source.table);
  std::string text = keys.has_key() ? "the key is " + describe(keys.source) : "a list";
  if (!tables.empty()) text += fmt::format("; depends on {}", fmt::join(tables, ", "));
  if (!found.why_left_out.empty()) text = "left out: " + found.why_left_out;
  fmt::print(stderr, "{}: {}\n", printable(found.route.path), printable(text));
  for (const std::string& note : found.notes) fmt::print(stderr, "  {}\n", printable(note));
}

}  // namespace

std::string propose_pattern(const std::vector<std::string>& texts, const gateway::KeyCharacters& further) {
  // After a range, where none of these can be read as the start of a class's name.
  const std::string others = further.punctuation + (further.unicode ? "[:^ascii:]" : "");
  const RE2 canonical(fmt::format("[A-Za-z0-9_{}-]+", others));
  std::string seen;
  for (const std::string& text : texts) {
    if (RE2::FullMatch(text, canonical)) seen += text;
  }
  std::string ranges;
  for (const std::string_view range : {"A-Z", "a-z", "0-9", "_", "-"}) {
    if (range == "-") ranges += others;
    if (seen.empty() || RE2::PartialMatch(seen, fmt::format("[{}]", range))) ranges += range;
  }
  return fmt::format("[{}]+", ranges);
}

void init(const InitOptions& options) {
  const http::Origin origin = parse_upstream(options.upstream);
  try {
    if (!options.redis.empty()) redis::Options::parse(options.redis);
  } catch (const SetupError& fault) {
    throw SetupError(fmt::format("--redis: {}", fault.what()));
  }
  const std::vector<ApiPath> paths = gather_paths(options, origin);
  const auto total = static_cast<double>(std::ranges::count(paths, true, &ApiPath::has_get));

  ProgressLine progress;
  progress.show(0, "watching other traffic");
  RouteProposer proposer(options, origin, paths);
  std::vector<RouteProposal> proposals;
  for (const ApiPath& path : paths) {
    if (!path.has_get) continue;
    const auto done = static_cast<double>(proposals.size());
    const auto show = [&](double share) { progress.show((done + share) / total, path.path); };
    show(0);
    try {
      proposals.push_back(proposer.propose(path, show));
    } catch (const SetupError& fault) {
      // One odd path in a description must not lose the rest.
      if (options.openapi.empty() && total == 1) throw;
      proposals.push_back({.route = {.path = path.path}, .why_left_out = fault.what()});
    }
    progress.erase();
    report(proposals.back());
  }
  if (std::ranges::count(proposals, "", &RouteProposal::why_left_out) == 0) {
    throw SetupError("no path could be made into a route");
  }
  fmt::print("{}", config_text(options, origin, proposals));
}

}  // namespace bloomgate::app
