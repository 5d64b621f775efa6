#pragma once

#include <functional>

#include "gateway/worker.hpp"

namespace bloomgate::gateway {

// Says what would answer the request now. It sends nothing to the origin and stores nothing.
void explain(Worker& worker, http::Request request, const net::Address& client, std::function<void(Explanation)> done);

}  // namespace bloomgate::gateway
