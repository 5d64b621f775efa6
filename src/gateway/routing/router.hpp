#pragma once

#include "gateway/routing/key_form.hpp"
#include "gateway/routing/worker_route.hpp"

namespace bloomgate::gateway {

struct Match {
  KeyForm form = KeyForm::no_match;
  WorkerRoute* route = nullptr;
  Parts parts;  // of the key, as written; valid until the next match
};

// Finds a request's route: the first for which it has a canonical key, or else the first that it resembles most.
class Router {
 public:
  void assign(std::vector<std::shared_ptr<WorkerRoute>> routes);
  const std::vector<std::shared_ptr<WorkerRoute>>& routes() const { return routes_; }

  // `target` need not be the request's own.
  const Match& match(const http::Request& request, std::string_view target);

 private:
  KeyForm judge(WorkerRoute& route, const http::Request& request, bool loosely);

  std::vector<std::shared_ptr<WorkerRoute>> routes_;
  Target target_;
  Parts parts_;
  Match best_;
};

}  // namespace bloomgate::gateway
