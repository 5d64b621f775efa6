#pragma once

#include <string>
#include <vector>

#include "app/commands/measure/read_meter.hpp"
#include "app/commands/origin_survey.hpp"

namespace bloomgate::app {

struct ReadsFinding {
  Finding finding;
  std::vector<std::string> lines_to_paste;
};

// The part of `check` that compares the tables that a route reads with those that its config lists.
class ReadsCheck {
 public:
  ReadsCheck(postgres::Catalog& catalog, const gateway::Settings& settings, Headers login);

  // Throws SetupError or postgres::Outage.
  std::vector<ReadsFinding> check(const gateway::RouteSettings& route);

 private:
  class RouteCheck;

  postgres::Catalog& catalog_;
  const gateway::Settings& settings_;
  Headers login_;
  ReadMeter meter_;
};

}  // namespace bloomgate::app
