#pragma once

#include <map>
#include <set>
#include <string>

#include "postgres/catalog.hpp"

namespace bloomgate::postgres {

// How a table was read. These are floating point because they are averaged and subtracted.
struct Scans {
  double all = 0;
  double sequential = 0;
  double further_rows = 0;  // the rows that index scans found, less one for each scan
};

// By the names in TableInfo::counted_as.
using ScanCounts = std::map<std::string, Scans>;

// Leaves out the tables that were not scanned in between.
ScanCounts rise_between(const ScanCounts& before, const ScanCounts& after);

// PostgreSQL's counts of scans, which any role may read. It uses the catalog's connection, and calls block.
class TableStatistics {
 public:
  explicit TableStatistics(Catalog& catalog);

  // What all sessions have reported so far.
  ScanCounts read();

  // A session reports when it ends, and when it finishes a transaction this long after its last report.
  Duration report_interval() const;

  // The sessions in this database that are not bloomgate's.
  std::size_t other_sessions();

  // Runs a route's query for each key, and says which tables that read. Other sessions have no part in this.
  std::set<std::string> tables_read_by(const std::string& query, const Source& source,
                                       const std::vector<std::string>& keys);

 private:
  Catalog& catalog_;
  bool has_collector_;  // before PostgreSQL 15, a process gathers the reports and publishes them late
};

}  // namespace bloomgate::postgres
