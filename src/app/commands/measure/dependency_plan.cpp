#include "app/commands/measure/dependency_plan.hpp"

#include <re2/re2.h>

#include <algorithm>
#include <map>

#include "cache/tracking_names.hpp"

namespace bloomgate::app {
namespace {

using postgres::Source;

// A foreign key, followed one way.
struct Step {
  Source from;
  Source to;
  bool leads_to_parent = false;

  bool is_reverse_of(const Step& other) const { return from == other.to && to == other.from; }
};

class Planner {
 public:
  Planner(postgres::Catalog& catalog, const Source& key, const Reads& reads) : catalog_(catalog), key_(key) {
    std::vector<std::string> own_names;
    if (has_key()) own_names = catalog.table(key.table).counted_as;
    for (const auto& [table, use] : reads.tables) {
      if (own_names == std::vector{table}) {
        tables_[key.table] = use;
      } else if (can_have_feed(table)) {
        tables_[table] = use;
      } else {
        plan_.unwatchable.push_back(table);
      }
    }
    if (has_key()) tables_.try_emplace(key.table);
  }

  DependencyPlan plan(const std::set<std::string>& whole) && {
    for (const std::string& table : whole) whole_.emplace(table, "");
    if (has_key()) choose_steps();
    const std::vector<std::string> reached = reachable_without("");
    for (const auto& [table, use] : tables_) {
      if (std::ranges::count(reached, table) == 0) whole_.emplace(table, has_key() ? "no foreign key leads to it" : "");
    }
    if (has_key() && reads_other_own_rows()) whole_.emplace(key_.table, "the origin reads more of it than one row");
    spread_whole_tables();

    std::erase_if(steps_, [&](const Step& step) { return whole_.contains(step.to.table); });
    for (const std::string& table : reached) {
      for (const Step& step : steps_) {
        if (step.from.table == table) add({step.to, holds_the_key(step) ? Source{} : step.from}, "");
      }
    }
    if (has_key() && !whole_.contains(key_.table)) add_own_children();
    for (const auto& [table, reason] : whole_) {
      if (tables_.contains(table)) add({.source = {.table = table}}, reason);
    }
    return std::move(plan_);
  }

 private:
  bool has_key() const { return !key_.table.empty(); }

  bool can_have_feed(const std::string& table) {
    try {
      return catalog_.table(table).can_have_feed;
    } catch (const SetupError&) {
      return false;  // its schema is closed to this role
    }
  }

  // In the order of their distance from the route's table.
  std::vector<std::string> reachable_without(const std::string& avoided) const {
    std::vector<std::string> reached;
    if (has_key() && key_.table != avoided) reached.push_back(key_.table);
    for (std::size_t i = 0; i < reached.size(); ++i) {
      for (const Step& step : steps_) {
        const std::string& next = step.to.table;
        if (step.from.table == reached[i] && next != avoided && std::ranges::count(reached, next) == 0) {
          reached.push_back(next);
        }
      }
    }
    return reached;
  }

  void choose_steps() {
    for (const auto& [table, use] : tables_) {
      for (const postgres::ForeignKey& link : catalog_.table(table).references) {
        if (!tables_.contains(link.to.table)) continue;
        steps_.push_back({link.from, link.to, true});
        steps_.push_back({link.to, link.from, false});
      }
    }
    std::vector<Step> chosen;
    std::ranges::copy_if(steps_, std::back_inserter(chosen),
                         [this](const Step& step) { return leads_onward(step) || leads_to_other_rows(step); });
    steps_ = std::move(chosen);
  }

  // Whether some path from the route's table takes this step before it has been to the step's end.
  bool leads_onward(const Step& step) const {
    return std::ranges::count(reachable_without(step.to.table), step.from.table) > 0;
  }

  // A step back to a table makes the set of rows much larger, so it is taken only in a tree, and through a table that
  // links rows of one table to each other.
  bool leads_to_other_rows(const Step& step) const {
    const bool is_read_twice = tables_.at(step.to.table).may_be_read_twice();
    if (step.from.table == step.to.table) return step.leads_to_parent || is_read_twice;
    const auto arrives_another_way = [&](const Step& other) {
      return other.from.table == step.to.table && other.to.table == step.from.table && !other.is_reverse_of(step);
    };
    return step.leads_to_parent && is_read_twice && std::ranges::any_of(steps_, arrives_another_way);
  }

  bool returns_to_own_table() const {
    return std::ranges::any_of(steps_, [&](const Step& step) { return step.to.table == key_.table; });
  }

  // Such as related products, or a count of them. The planner's look at an index counts as a scan too, so beside a
  // join, two index scans that find one row each prove nothing.
  bool reads_other_own_rows() const {
    const postgres::TableInfo& table = catalog_.table(key_.table);
    const auto is_the_key = [&](const auto& columns) { return std::ranges::is_permutation(columns, key_.columns); };
    if (returns_to_own_table() || std::ranges::none_of(table.unique_keys, is_the_key)) return false;
    const auto exceeds = [](const Estimate& seen, double limit) { return seen.per_request - 2 * seen.error > limit; };
    const TableUse& use = tables_.at(key_.table);
    const bool is_no_look = tables_.size() == 1 || exceeds(use.sequential_scans, 0.5);
    return exceeds(use.further_rows, 0.5) || (!table.has_partitions && is_no_look && exceeds(use.scans, 1.5));
  }

  void spread_whole_tables() {
    for (const Step& step : steps_) {
      if (!catalog_.can_be_key(step.from) || !catalog_.can_be_key(step.to)) {
        whole_.emplace(step.to.table, "its foreign key is of a type that cannot be followed, or may not be read");
      }
    }
    for (std::size_t known = 0; std::exchange(known, whole_.size()) != whole_.size();) {
      for (const Step& step : steps_) {
        if (whole_.contains(step.from.table)) whole_.emplace(step.to.table, "it is joined to " + step.from.table);
      }
    }
  }

  bool holds_the_key(const Step& step) const { return step.from == key_ && !returns_to_own_table(); }

  // A route may read a row's children without the row itself, which takes only one scan.
  void add_own_children() {
    for (const postgres::ForeignKey& link : catalog_.table(key_.table).references) {
      const auto is_followed = [&](const Step& step) { return step.from == link.to && step.to == link.from; };
      if (link.to == key_ && std::ranges::none_of(steps_, is_followed)) add({.source = link.from}, "");
    }
  }

  void add(postgres::Dependency dependency, std::string remark) {
    const std::string& table = dependency.source.table;
    if (std::ranges::count(plan_.entries, dependency, &PlannedDependency::dependency) > 0) return;
    if (table != key_.table && !tables_.at(table).is_certain) remark = "it may not be read at all";
    plan_.entries.push_back({std::move(dependency), std::move(remark)});
  }

  postgres::Catalog& catalog_;
  const Source& key_;
  std::map<std::string, TableUse> tables_;
  std::vector<Step> steps_;
  std::map<std::string, std::string> whole_;  // with the reason
  DependencyPlan plan_;
};

}  // namespace

DependencyPlan plan_dependencies(postgres::Catalog& catalog, const Source& key, const Reads& reads,
                                 const std::set<std::string>& whole) {
  return Planner(catalog, key, reads).plan(whole);
}

std::set<std::string> neighbours_of(postgres::Catalog& catalog, const std::string& table) {
  std::vector<std::string> open{table};
  for (const postgres::ForeignKey& link : catalog.table(table).referenced_by) open.push_back(link.from.table);
  std::set<std::string> found;
  for (std::size_t i = 0; i < open.size(); ++i) {
    if (!found.insert(open[i]).second) continue;
    try {
      for (const postgres::ForeignKey& link : catalog.table(open[i]).references) open.push_back(link.to.table);
    } catch (const SetupError&) {
      continue;  // the plan reports a table that this role cannot see
    }
  }
  return found;
}

std::set<std::string> tracking_columns(postgres::Catalog& catalog, const std::set<std::string>& tables) {
  std::set<std::string> found;
  for (const std::string& table : tables) {
    std::ranges::copy_if(catalog.table(table).columns, std::inserter(found, found.end()), cache::is_tracking_parameter);
  }
  return found;
}

bool may_hold_logins(const std::string& table) {
  static const RE2 words("(?i)user|account|member|token|session|login|credential|api_?key|auth(?:[^o]|$)");
  return RE2::PartialMatch(table, words);
}

}  // namespace bloomgate::app
