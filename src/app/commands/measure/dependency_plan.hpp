#pragma once

#include <set>
#include <string>
#include <vector>

#include "app/commands/measure/read_meter.hpp"
#include "postgres/catalog.hpp"

// From the tables that a route reads to its depends_on.
namespace bloomgate::app {

struct PlannedDependency {
  postgres::Dependency dependency;
  std::string remark;  // why it is a whole table, or in doubt
};

struct DependencyPlan {
  std::vector<PlannedDependency> entries;
  std::vector<std::string> unwatchable;  // tables that are read, and cannot have the feed
};

// Joins the tables by their foreign keys, starting at `key`, which has no table for a list. A table that cannot be
// joined is depended on as a whole, and so are those in `whole` and all that lies beyond them.
DependencyPlan plan_dependencies(postgres::Catalog& catalog, const postgres::Source& key, const Reads& reads,
                                 const std::set<std::string>& whole = {});

// A guess for when nothing can be measured: the tables that refer to this one, and all that it and they refer to.
std::set<std::string> neighbours_of(postgres::Catalog& catalog, const std::string& table);

// Whether its name suggests users, sessions or tokens.
bool may_hold_logins(const std::string& table);

// The tables' columns that are named like a tracking parameter, by which an API may filter.
std::set<std::string> tracking_columns(postgres::Catalog& catalog, const std::set<std::string>& tables);

}  // namespace bloomgate::app
