#pragma once

#include "gateway/routing/worker_route.hpp"

namespace bloomgate::gateway {

struct Match {
  // From worst to best.
  enum class Kind {
    none,
    near,     // a path that differs from the template by case or slashes, or a key given twice
    untyped,  // the table has not been seen yet
    odd,      // a key that is not canonical
    keyed,
    excepted,  // a sibling path
  };

  Kind kind = Kind::none;
  WorkerRoute* guard = nullptr;
  Parts parts;  // of the key, as written; valid until the next match
};

// Finds a request's route: the first for which it has a canonical key, or else the first that it resembles most.
class Router {
 public:
  void assign(std::vector<std::shared_ptr<WorkerRoute>> guards);
  const std::vector<std::shared_ptr<WorkerRoute>>& guards() const { return guards_; }

  // `target` need not be the request's own.
  const Match& match(const http::Request& request, std::string_view target);

 private:
  Match::Kind judge(WorkerRoute& guard, const http::Request& request, bool loosely);

  std::vector<std::shared_ptr<WorkerRoute>> guards_;
  Target target_;
  Parts parts_;
  Match best_;
};

}  // namespace bloomgate::gateway
