#pragma once

#include <optional>
#include <string>
#include <vector>

#include "app/commands/measure/read_meter.hpp"
#include "postgres/catalog.hpp"

namespace bloomgate::app {

std::vector<std::string> placeholder_names(const std::string& path);

// The tables whose names resemble the last words of a path, the closest first.
std::vector<std::string> tables_named_by(postgres::Catalog& catalog, const std::string& path);

// Finds the table and the columns that a path's placeholders stand for. Names suggest them, and the origin's answers
// decide, since the wrong table would mean false 404s.
class KeyFinder {
 public:
  // The route has a path with placeholders. Its table and its columns are taken as given, if it has any.
  // `queries` are examples of what clients add to the path. Throws SetupError if what is given does not fit.
  KeyFinder(postgres::Catalog& catalog, OriginClient& origin, gateway::RouteSettings route,
            std::vector<std::string> queries);

  // The first key that names suggest, whatever the origin says.
  std::optional<postgres::Source> likeliest() const;

  // A key some of whose values the origin serves.
  std::optional<postgres::Source> find_served();

  // The values of that key that the origin serves, and the requests for them.
  std::vector<std::string> served_keys(const postgres::Source& source);
  std::vector<OriginRequest> served_requests(const postgres::Source& source);

  // Why none is served.
  std::string describe_refusal();

  struct Choice {
    std::optional<postgres::Source> key;
    std::string doubt;  // why there is none
  };
  // Chooses between the key that was served and those of the tables that the origin read.
  Choice confirm(const postgres::Source& served, const Reads& reads);

 private:
  std::vector<postgres::Source> keys_in(const std::string& table);
  const std::vector<std::string>& sample(const postgres::Source& source);
  OriginRequest request(std::string_view key) const;
  bool is_served(const std::string& key);
  std::string served_key_missing_from(const postgres::Source& source, const std::vector<postgres::Source>& rivals);
  std::string served_invented_key(const postgres::Source& source);

  postgres::Catalog& catalog_;
  OriginClient& origin_;
  gateway::RouteSettings route_;
  std::vector<std::string> queries_;
  std::vector<std::string> names_;
  bool is_table_given_ = false;
  std::vector<postgres::Source> suggested_;
  std::map<postgres::Source, std::vector<std::string>> samples_;
};

}  // namespace bloomgate::app
