#pragma once

#include <set>
#include <string>
#include <vector>

#include "postgres/table_statistics.hpp"

namespace bloomgate::app {

// A stretch of time, and how much PostgreSQL's counts rose in it.
struct Interval {
  double seconds = 0;
  double requests = 0;  // ours
  postgres::ScanCounts rise;
};

std::size_t steps_with_scans(const std::vector<Interval>& quiet, const std::string& table);

enum class Verdict { unread, unsure, read };

// What one request adds to a count, once other traffic is taken away.
struct Estimate {
  double per_request = 0;
  double error = 0;  // one standard deviation
};

// Tells the scans that a route's requests caused from those of other traffic. No I/O.
struct Evidence {
  using Count = double postgres::Scans::*;

  std::vector<Interval> quiet;   // without requests of ours
  std::vector<Interval> bursts;  // of different sizes
  double distinct_requests = 1;  // each burst goes through these in turn

  // The tables that were scanned during a burst.
  std::set<std::string> tables() const;

  // A table is read if it rose beyond other traffic, and in step with the burst's size, in each of the last
  // `confirmations` bursts.
  Verdict verdict(const std::string& table, std::size_t confirmations) const;

  // From the last burst, which is the largest.
  Estimate estimate(const std::string& table, Count count = &postgres::Scans::all) const;

  // The size of a burst of that length in which one scan for each request would stand out.
  double requests_to_settle(const std::string& table, double seconds) const;
};

}  // namespace bloomgate::app
