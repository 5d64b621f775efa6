#pragma once

#include "gateway/worker.hpp"

namespace bloomgate::gateway {

// Walks the stages as a Visit would, but only looks.
void explain(Worker& worker, http::Request request, std::function<void(Explanation)> done);

}  // namespace bloomgate::gateway
