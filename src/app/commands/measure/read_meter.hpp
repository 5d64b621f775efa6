#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "app/commands/measure/evidence.hpp"
#include "app/commands/measure/origin_client.hpp"

namespace bloomgate::app {

// How a route's requests read one table.
struct TableUse {
  bool is_certain = false;  // if not, other traffic hid whether they read it at all
  Estimate scans;
  Estimate sequential_scans;
  Estimate further_rows;

  // Then the origin has neither a replica nor a cache in the way.
  bool is_read_by_each_request() const { return is_certain && scans.per_request + scans.error >= 0.85; }
  bool may_be_read_twice() const { return scans.per_request + 2 * scans.error > 1.15; }
};

struct Reads {
  std::string failure;  // why nothing could be measured
  std::map<std::string, TableUse> tables;
};

// Finds which tables the origin reads for a route, by sending bursts of requests and watching PostgreSQL's statistics.
class ReadMeter {
 public:
  struct Question {
    std::vector<OriginRequest> requests;  // that the origin serves
    std::size_t confirmations = 2;        // the bursts that must agree
    std::set<std::string> ignored;        // tables that are worth no further burst
    std::function<void(double share)> on_progress = [](double) {};
  };

  explicit ReadMeter(postgres::Catalog& catalog) : statistics_(catalog) {}

  // Learns how busy each table is without us. It is best done before any request, and is repeated when needed.
  void watch_other_traffic(bool briefly_if_idle = true);

  Reads measure(const OriginClient& origin, const Question& question);

  postgres::TableStatistics& statistics() { return statistics_; }

 private:
  class Run;

  postgres::TableStatistics statistics_;
  std::vector<Interval> quiet_;
  bool has_measured_ = false;
};

}  // namespace bloomgate::app
