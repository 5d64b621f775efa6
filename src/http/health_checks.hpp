#pragma once

#include <list>

#include "http/fetch.hpp"

namespace bloomgate::http {

// Asks one loop's backends whether they work, so that no client's request has to find out. With a health path, each is
// asked every second or so. Without, only one that is ejected or has fallen silent is, and any answer will do.
class HealthChecks {
 public:
  explicit HealthChecks(OriginPool& pool);

 private:
  struct Check {
    std::shared_ptr<OriginHost> host;
    std::uint64_t answers_before;
    Instant deadline;
    std::unique_ptr<Fetch> fetch;
  };

  void tick();
  bool needs_check(const OriginHost& host, Instant now) const;
  void start(const std::shared_ptr<OriginHost>& host, Instant now);
  void conclude(std::list<Check>::iterator check, const std::string& problem);

  OriginPool& pool_;
  net::Timer timer_;
  std::list<Check> running_;
};

}  // namespace bloomgate::http
