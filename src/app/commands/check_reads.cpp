#include "app/commands/check_reads.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "app/commands/config_text.hpp"
#include "app/commands/measure/dependency_plan.hpp"
#include "app/commands/measure/key_finder.hpp"
#include "app/commands/terminal.hpp"

namespace bloomgate::app {
namespace {

using Level = Finding::Level;

// One more than init asks for, since a false alarm here stops a deployment.
constexpr std::size_t kConfirmations = 3;

}  // namespace

class ReadsCheck::RouteCheck {
 public:
  RouteCheck(ReadsCheck& owner, const gateway::RouteSettings& route)
      : owner_(owner), catalog_(owner.catalog_), route_(route), key_(route.watch.keys.source) {
    for (const postgres::Source& source : route.watch.sources()) {
      const postgres::TableInfo& table = catalog_.table(source.table);
      listed_.insert(table.counted_as.begin(), table.counted_as.end());
      if (source.columns.empty()) {
        whole_.insert(table.name);
      } else {
        spellings_.emplace(table.name, source.table);
      }
    }
    if (has_key()) key_.table = catalog_.table(key_.table).name;
  }

  std::vector<ReadsFinding> run() && {
    if (!route_.watch.query.empty()) {
      if (route_.watch.keys.has_feed) judge(reads_of_query(), "the query");
      return std::move(findings_);
    }
    check_logins();
    check_ignored_parameters();
    OriginClient origin = client_for(route_.host);
    const std::vector<OriginRequest> requests = sample_requests(origin);
    if (requests.empty()) return std::move(findings_);
    const std::vector<OriginRequest> served = origin.served_among(requests);
    const bool is_host_served = check_host(route_.host, origin, requests);
    if (route_.preload && !route_.preload->host.empty()) {
      OriginClient preloader = client_for(route_.preload->host);
      check_host(route_.preload->host, preloader, requests);
    }
    if (!served.empty() && route_.watch.keys.has_feed) measure(origin, served);
    if (served.empty() && is_host_served) note_unserved(origin, requests.front());
    return std::move(findings_);
  }

 private:
  bool has_key() const { return route_.watch.keys.has_key(); }

  void note(Level level, std::string text, std::vector<std::string> lines = {}) {
    findings_.push_back({{level, std::move(text)}, std::move(lines)});
  }

  OriginClient client_for(const std::string& host) const { return {owner_.settings_.origin, host, owner_.login_}; }

  // Answers that are stored for each login outlive the login, unless the users' table outdates them.
  void check_logins() {
    if (std::ranges::any_of(whole_, may_hold_logins)) return;
    for (const std::string& header : route_.cache.key_headers) {
      if (!iequals(header, "Authorization") && !iequals(header, "Cookie")) continue;
      std::vector<std::string> lines;
      for (const std::string& table : catalog_.table_names()) {
        if (may_hold_logins(table)) lines.push_back(dependency_line({{.source = {.table = table}}}));
      }
      note(Level::warning,
           fmt::format(R"({} is in "key_headers", and "depends_on" has no whole table of users, so a user who is )"
                       "deactivated keeps getting stored answers: add the tables that logins are checked against{}",
                       header, lines.empty() ? "" : ", such as"),
           lines);
    }
  }

  void check_ignored_parameters() {
    for (const std::string& name : tracking_columns(catalog_, listed_)) {
      const auto is_stated = [&](const std::string& entry) { return entry == name || entry == "!" + name; };
      if (std::ranges::any_of(route_.cache.ignore_params, is_stated)) continue;
      note(Level::warning,
           fmt::format(R"(the parameter {0} is ignored as tracking, but a table of the route has such a column: put )"
                       R"("!{0}" in "ignore_params" if answers depend on it, or "{0}" if they do not)",
                       name));
    }
  }

  std::vector<OriginRequest> sample_requests(OriginClient& origin) {
    std::vector<OriginRequest> requests;
    std::optional<postgres::Source> source = key_;
    const auto queries = route_.example_queries.empty() ? std::vector<std::string>(1) : route_.example_queries;
    std::vector<std::string> keys(1);
    if (has_key() || !placeholder_names(route_.path).empty()) {
      if (!has_key()) source = KeyFinder(catalog_, origin, route_, queries).find_served();
      keys = source ? catalog_.varied_keys(*source) : std::vector<std::string>();
    }
    for (const std::string& key : keys) {
      for (const std::string& query : queries) requests.push_back(request_for(route_, key, query));
    }
    if (requests.empty())
      note(Level::warning, "what the origin reads is not measured, for want of a key to ask it for");
    return requests;
  }

  // Frameworks refuse an unknown Host with 400, 403 or a redirect, which could pass for a login.
  bool check_host(const std::string& host, OriginClient& origin, const std::vector<OriginRequest>& requests) {
    const auto serves_any = [&](OriginClient& client) {
      return std::ranges::any_of(requests, [&](const OriginRequest& each) { return client.ask(each).is_served(); });
    };
    if (serves_any(origin) || origin.is_down()) return true;
    const OriginAnswer& answer = origin.ask(requests.front());
    const int status = answer.response.status;
    const bool blames_host =
        status == 421 || ((status == 400 || status == 403) && to_lower(answer.body).find("host") != std::string::npos);
    OriginClient by_own_name = client_for("");
    if (!blames_host && (host.empty() || !serves_any(by_own_name))) return true;
    note(Level::fault, fmt::format(R"(the origin does not serve the Host {}, as it answers {} for {}: {})",
                                   host.empty() ? "that is its own address" : host, status, requests.front().target,
                                   host.empty() ? "give the one that clients send with --host"
                                                : R"(mend "host", or let the origin accept it)"));
    return false;
  }

  // The survey has spoken of a route with a key, and failed it if need be.
  void note_unserved(OriginClient& origin, const OriginRequest& request) {
    const bool is_fault = !has_key() && (origin.is_down() || origin.ask(request).response.status == 404);
    if (has_key() && origin.is_down()) return;
    note(is_fault ? Level::fault : Level::warning,
         "what the origin reads is not measured, since " + origin.describe_answer(request));
  }

  Reads reads_of_query() {
    Reads reads;
    for (const std::string& table :
         owner_.meter_.statistics().tables_read_by(route_.watch.query, key_, catalog_.varied_keys(key_))) {
      reads.tables[table].is_certain = true;
    }
    return reads;
  }

  void measure(const OriginClient& origin, const std::vector<OriginRequest>& requests) {
    ProgressLine progress;
    const auto show = [&](double share) { progress.show(share, route_.name); };
    show(0);
    const Reads reads = owner_.meter_.measure(
        origin, {.requests = requests, .confirmations = kConfirmations, .ignored = listed_, .on_progress = show});
    if (!reads.failure.empty()) return note(Level::warning, "what the origin reads is not measured: " + reads.failure);
    const auto may_be_read_often = [&](const std::string& table) {
      const auto use = reads.tables.find(table);
      return use != reads.tables.end() && use->second.scans.per_request + 3 * use->second.scans.error > 0.5;
    };
    if (std::ranges::any_of(listed_, may_be_read_often)) return judge(reads, "the origin");
    note(Level::warning,
         fmt::format("the origin was not seen to read the route's tables, so it has a replica or a cache, and what it "
                     "reads there cannot be measured{}",
                     route_.settle == 0s ? R"(: set "settle_ms" to the longest time by which that lags)" : ""));
    if (!reads.tables.empty()) judge(reads, "the origin");
  }

  void judge(Reads reads, std::string_view reader) {
    std::vector<std::string> unsure;
    for (const auto& [table, use] : reads.tables) {
      if (!use.is_certain && !listed_.contains(table)) unsure.push_back(table);
    }
    for (const std::string& table : unsure) reads.tables.erase(table);
    // A missing table may be joined through a listed one.
    for (const auto& [table, spelling] : spellings_) reads.tables.try_emplace(table);
    DependencyPlan plan = plan_dependencies(catalog_, key_, reads, whole_tables());

    std::set<std::string> missing;
    std::vector<std::string> lines;
    for (PlannedDependency& entry : plan.entries) {
      auto& [source, from] = entry.dependency;
      if (source.table == key_.table || spellings_.contains(source.table) || listed_.contains(source.table)) continue;
      missing.insert(source.table);
      if (spellings_.contains(from.table)) from.table = spellings_.at(from.table);
      lines.push_back(dependency_line(entry));
    }
    if (!missing.empty()) {
      note(Level::fault,
           fmt::format(R"({} reads {}, whose changes the route would miss. Add this to "depends_on", then run )"
                       "bloomgate install",
                       reader, fmt::join(missing, ", ")),
           lines);
    }
    if (!plan.unwatchable.empty() && !route_.states_ttl) {
      note(Level::fault,
           fmt::format(R"({} reads {}, which cannot have the feed: set "ttl_s" to the age that you accept)", reader,
                       fmt::join(plan.unwatchable, ", ")));
    }
    if (!unsure.empty()) {
      note(Level::warning, fmt::format("other traffic hides whether {} reads {}: check again at a quieter time", reader,
                                       fmt::join(unsure, ", ")));
    }
    if (missing.empty() && plan.unwatchable.empty() && unsure.empty()) {
      note(Level::ok, fmt::format("{} was seen to read no table that the route does not list", reader));
    }
  }

  // No join leads to these or from them.
  std::set<std::string> whole_tables() const {
    std::set<std::string> tables = whole_;
    if (owner_.login_.empty()) return tables;
    for (const std::string& table : catalog_.table_names()) {
      if (may_hold_logins(table) && !spellings_.contains(table)) tables.insert(table);
    }
    return tables;
  }

  ReadsCheck& owner_;
  postgres::Catalog& catalog_;
  const gateway::RouteSettings& route_;
  postgres::Source key_;
  std::set<std::string> listed_;                  // as the statistics name them
  std::set<std::string> whole_;                   // listed without a column
  std::map<std::string, std::string> spellings_;  // of the others, as the config has them
  std::vector<ReadsFinding> findings_;
};

ReadsCheck::ReadsCheck(postgres::Catalog& catalog, const gateway::Settings& settings, Headers login)
    : catalog_(catalog), settings_(settings), login_(std::move(login)), meter_(catalog) {}

std::vector<ReadsFinding> ReadsCheck::check(const gateway::RouteSettings& route) {
  return RouteCheck(*this, route).run();
}

}  // namespace bloomgate::app
