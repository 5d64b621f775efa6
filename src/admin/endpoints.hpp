#pragma once

#include <string_view>
#include <vector>

#include "admin/guard.hpp"
#include "admin/replica.hpp"

namespace bloomgate::admin {

struct Call {
  Replica& replica;
  http::Exchange& exchange;
  Parameters parameters;
};

struct Endpoint {
  std::string_view method;
  std::string_view path;
  void (*handle)(const Call& call);  // answers now or later, or throws Refusal
  std::vector<std::string_view> parameters;
  Access access = Access::guarded;
  bool takes_body = false;
};

const std::vector<Endpoint>& endpoints();

}  // namespace bloomgate::admin
