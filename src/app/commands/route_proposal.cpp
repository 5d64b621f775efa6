#include "app/commands/route_proposal.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <re2/re2.h>

#include <algorithm>

#include "app/commands/measure/key_characters.hpp"
#include "app/commands/measure/key_finder.hpp"
#include "app/commands/origin_survey.hpp"
#include "cache/tracking_names.hpp"
#include "gateway/routing/keys.hpp"

namespace bloomgate::app {
namespace {

using postgres::Source;

constexpr std::size_t kKeysForPattern = 1000;

std::vector<std::string> text_parts(const std::vector<std::string>& keys, const std::vector<postgres::KeyType>& types) {
  std::vector<std::string> texts;
  for (const std::string& key : keys) {
    const gateway::Parts parts = gateway::split_key(key);
    for (std::size_t i = 0; i < types.size(); ++i) {
      if (is_text(types[i])) texts.emplace_back(parts.at(i));
    }
  }
  return texts;
}

// As in /p/{products.slug}.
Source key_in_placeholders(const std::string& path) {
  Source key;
  const std::vector<std::string> names = placeholder_names(path);
  for (const std::string& name : names) {
    const std::size_t dot = name.rfind('.');
    if (dot == std::string::npos) continue;
    key.table = name.substr(0, dot);
    key.columns.push_back(name.substr(dot + 1));
  }
  if (key.columns.size() != names.size()) key.columns.clear();
  return key;
}

std::string with_other_ending(const std::string& path) {
  std::string other = path;
  if (!RE2::Replace(&other, R"(^([^?]+)/(\?|$))", R"(\1\2)")) RE2::Replace(&other, "^[^?]*", R"(\0/)");
  return other;
}

}  // namespace

class RouteProposer::Study {
 public:
  Study(RouteProposer& owner, const ApiPath& path, const std::function<void(double)>& on_progress)
      : owner_(owner), catalog_(owner.catalog_), client_(owner.client_), path_(path), on_progress_(on_progress) {
    route_.path = path.path;
    route_.host = owner.options_.host;
    if (path.queries != std::vector<std::string>(1)) route_.example_queries = path.queries;
  }

  RouteProposal run() && {
    if (placeholder_names(route_.path).empty()) {
      study_list();
    } else {
      study_path_with_key();
    }
    keep_meaningful_parameters();
    return std::move(found_);
  }

 private:
  void leave_out(std::string reason) { found_.why_left_out = std::move(reason); }
  void note(std::string text) { found_.notes.push_back(std::move(text)); }

  // An API of leads may filter by utm_source, which the cache would otherwise drop.
  void keep_meaningful_parameters() {
    std::set<std::string> tables;
    if (route_.watch.keys.has_key()) tables.insert(route_.watch.keys.source.table);
    for (const PlannedDependency& entry : found_.dependencies.entries) tables.insert(entry.dependency.source.table);
    std::set<std::string> names = tracking_columns(catalog_, tables);
    names.insert(path_.parameters.begin(), path_.parameters.end());
    for (std::string_view query : path_.queries) {
      while (!query.empty()) {
        std::string_view pair = take_until(query, '&');
        names.emplace(take_until(pair, '='));
      }
    }
    for (const std::string& name : names) {
      if (cache::is_tracking_parameter(name)) route_.cache.ignore_params.push_back("!" + name);
    }
  }

  // Tries the path as given, then with its trailing slash added or removed, and keeps the one that works.
  bool find_ending(const std::function<bool()>& works) {
    if (works()) return true;
    route_.path = with_other_ending(path_.path);
    if (works()) return true;
    route_.path = path_.path;
    return false;
  }

  Reads measure(const std::vector<OriginRequest>& requests) {
    return owner_.meter_.measure(client_, {.requests = requests, .on_progress = on_progress_});
  }

  void study_list() {
    std::vector<OriginRequest> served;
    const auto is_served = [&] {
      for (const std::string& query : path_.queries) served.push_back(request_for(route_, "", query));
      served = client_.served_among(served);
      return !served.empty();
    };
    if (!find_ending(is_served))
      return leave_out(client_.describe_answer(request_for(route_, "", path_.queries.front())));
    propose_list(measure(served));
  }

  void study_path_with_key() {
    Source given{owner_.options_.table, owner_.options_.columns};
    if (given.table.empty()) given = key_in_placeholders(route_.path);
    route_.watch.keys.source = given;
    if (!given.columns.empty()) gateway::validate(route_);
    std::optional<KeyFinder> finder;
    std::optional<Source> served;
    const auto is_served = [&] {
      served = finder.emplace(catalog_, client_, route_, path_.queries).find_served();
      return served.has_value();
    };
    if (!find_ending(is_served)) {
      finder.emplace(catalog_, client_, route_, path_.queries);
      const std::string refusal = finder->describe_refusal();
      if (given.table.empty()) return leave_out(refusal + ". To name its key, write the placeholder as {table.column}");
      return propose_keyed(*finder->likeliest(), {.failure = refusal}, {});
    }

    Reads reads = measure(finder->served_requests(*served));
    KeyFinder::Choice choice = finder->confirm(*served, reads);
    if (!given.table.empty() && !choice.key) {
      note(fmt::format("{}: rejecting keys that the table lacks may give false 404s", choice.doubt));
      choice.key = served;
    }
    // Its own keys take more of the origin's branches.
    if (choice.key && choice.key->table != served->table) reads = measure(finder->served_requests(*choice.key));
    if (choice.key && given.table.empty() && !catalog_.table(choice.key->table).can_have_feed) {
      choice = {.doubt = fmt::format("its keys are in {}, which cannot have a trigger", choice.key->table)};
    }
    if (choice.key) return propose_keyed(*choice.key, reads, finder->served_keys(*choice.key));
    note(fmt::format(
        "{}, so it is cached like a list and rejects no keys. If you know its key, write the placeholder as "
        "{{table.column}}",
        choice.doubt));
    route_.watch.keys.source = {};
    if (const std::vector<std::string> siblings = sibling_paths(); !siblings.empty()) route_.except = siblings;
    propose_list(std::move(reads));
  }

  void propose_list(Reads reads) {
    if (owner_.is_standby_) return leave_out("a route without a key needs the feed, which a standby cannot have");
    // In /orders/{id}/lines the answer is lines, and orders may not be read at all.
    std::string ending = route_.path;
    if (!reads.tables.empty()) RE2::Replace(&ending, R"(^.*\}(/[^{?]+)$)", R"(\1)");
    std::vector<std::string> own;
    for (const std::string& table : tables_named_by(catalog_, ending)) {
      std::ranges::copy(catalog_.table(table).counted_as, std::back_inserter(own));
    }
    if (own.empty()) {
      for (const auto& [table, use] : reads.tables) own.push_back(table);
    }
    if (own.empty()) return leave_out(reads.failure.empty() ? "it was not seen to read a table" : reads.failure);
    plan({}, own, std::move(reads));
    if (found_.dependencies.entries.empty()) leave_out("none of the tables that it reads can have the feed");
  }

  void propose_keyed(const Source& key, Reads reads, std::vector<std::string> served_keys) {
    route_.watch.keys.source = key;
    found_.types = catalog_.key_types(key);
    std::vector<std::string> keys = catalog_.some_keys(key, kKeysForPattern);
    const bool has_text = std::ranges::any_of(found_.types, postgres::is_text);
    if (has_text) {
      if (found_.types.size() == 1) propose_key_characters(key, keys);
      const bool is_caseless = std::ranges::count(found_.types, postgres::KeyType::caseless_text) > 0;
      route_.pattern =
          (is_caseless ? "(?i)" : "") + propose_pattern(text_parts(keys, found_.types), route_.key_characters);
      std::vector<std::string> siblings = sibling_paths();
      if (found_.types.size() == 1) {
        for (const std::string& word : find_sibling_paths(owner_.origin_, route_)) {
          if (!catalog_.has_key(key, word)) siblings.push_back(word);
        }
      }
      route_.except = siblings;
    }
    survey(served_keys.empty() ? std::move(keys) : std::move(served_keys));
    const postgres::TableInfo& table = catalog_.table(key.table);
    route_.watch.keys.has_feed = table.can_have_feed && !owner_.is_standby_;
    if (route_.watch.keys.has_feed) plan(key, table.counted_as, std::move(reads));
  }

  void propose_key_characters(const Source& source, const std::vector<std::string>& keys) {
    const KeyCharacterSurvey seen = survey_key_characters(
        keys,
        [this](const std::string& key) {
          return client_.ask(request_for(route_, key, path_.queries.front())).is_served();
        },
        [&](const std::string& key) { return catalog_.has_key(source, key); });
    route_.key_characters = seen.safe;
    for (const std::string& text : seen.notes) note(text);
  }

  void survey(std::vector<std::string> keys) {
    keys.resize(std::min(keys.size(), kKeysToTry));
    const OriginSurvey seen = survey_origin(owner_.origin_, route_, found_.types, keys);
    found_.needs_override_private = seen.needs_override_private;
    for (const Finding& finding : seen.findings) {
      if (finding.level != Finding::Level::ok) note(finding.text);
    }
  }

  // The API's other paths that this one's template would match.
  std::vector<std::string> sibling_paths() const {
    std::vector<std::string> siblings;
    const gateway::PathTemplate own(route_.path);
    for (const ApiPath& other : owner_.all_paths_) {
      if (!placeholder_names(other.path).empty()) continue;
      gateway::Target target;
      gateway::Parts values;
      target.assign(other.path);
      if (own.fit_loosely(target, values) != gateway::PathTemplate::Fit::near) continue;
      siblings.emplace_back(values.size() == 1 ? values.front() : other.path);
    }
    return siblings;
  }

  // `own` are the tables of which each request must read one, if the origin reads the primary.
  void plan(const Source& key, const std::vector<std::string>& own, Reads reads) {
    const auto is_seen = [&](const std::string& table) { return reads.tables.contains(table); };
    found_.reads_primary = std::ranges::any_of(own, [&](const std::string& table) {
      return is_seen(table) && reads.tables.at(table).is_read_by_each_request();
    });
    std::vector<std::string> unsure;
    for (const auto& [table, use] : reads.tables) {
      if (!use.is_certain) unsure.push_back(table);
    }
    if (!unsure.empty()) {
      note(fmt::format("other traffic hid whether it reads {}. To be safe, it is taken to", fmt::join(unsure, ", ")));
    }
    if (!found_.reads_primary) guess_from_foreign_keys(own.front(), reads);
    add_tables_behind_empty_ones(key, reads);

    // A login is looked up by the caller, and not by anything in the answer.
    std::set<std::string> logins;
    for (const auto& [table, use] : reads.tables) {
      if (!owner_.options_.headers.empty() && table != key.table && may_hold_logins(table)) logins.insert(table);
    }
    found_.dependencies = plan_dependencies(catalog_, key, reads, logins);
    const auto is_own = [&](const PlannedDependency& entry) { return entry.dependency.source.table == key.table; };
    const auto use = reads.tables.find(key.table);
    if (use != reads.tables.end() && use->second.scans.per_request - 2 * use->second.scans.error > 1.5 &&
        std::ranges::none_of(found_.dependencies.entries, is_own)) {
      note(fmt::format(R"(each request scans {} more than once. If an answer shows another of its rows, add {} to )"
                       R"("depends_on")",
                       key.table, R"({"table": ")" + key.table + R"("})"));
    }
  }

  // A join stops at a table without rows, so the counts cannot show what lies behind it.
  void add_tables_behind_empty_ones(const Source& key, Reads& reads) {
    for (const auto& [table, use] : std::map(reads.tables)) {
      if (table == key.table) continue;
      try {
        for (const postgres::ForeignKey& link : catalog_.table(table).references) {
          if (catalog_.some_keys(link.from, 1).empty()) reads.tables.try_emplace(link.to.table);
        }
      } catch (const SetupError&) {
        continue;  // the plan reports a table that this role cannot read
      }
    }
  }

  void guess_from_foreign_keys(const std::string& table, Reads& reads) {
    const auto use = reads.tables.find(table);
    const std::string cause =
        !reads.failure.empty() ? reads.failure
        : use != reads.tables.end() && !use->second.is_certain
            ? fmt::format("{} is too busy", table)
            : fmt::format("not every request read {}, so the origin has a replica or a cache", table);
    note(fmt::format(
        R"(what it reads could not be measured: {}. "depends_on" is a guess from foreign keys, so check it)", cause));
    for (const std::string& neighbour : neighbours_of(catalog_, table)) {
      // Nothing shows that a tree is followed only one way.
      reads.tables.try_emplace(neighbour, TableUse{.is_certain = true, .scans = {.error = 1}});
    }
  }

  RouteProposer& owner_;
  postgres::Catalog& catalog_;
  OriginClient& client_;
  const ApiPath& path_;
  const std::function<void(double)>& on_progress_;
  RouteProposal found_;
  gateway::RouteSettings& route_ = found_.route;
};

RouteProposer::RouteProposer(const InitOptions& options, const http::Origin& origin,
                             const std::vector<ApiPath>& all_paths)
    : options_(options),
      all_paths_(all_paths),
      origin_{.origins = {origin}},
      client_(origin_, options.host, parse_headers(options.headers)),
      catalog_(options.postgres),
      meter_(catalog_),
      is_standby_(catalog_.server().is_standby) {
  if (!options.table.empty()) catalog_.table(options.table);
  meter_.watch_other_traffic();
}

RouteProposal RouteProposer::propose(const ApiPath& path, const std::function<void(double)>& on_progress) {
  return Study(*this, path, on_progress).run();
}

}  // namespace bloomgate::app
