#pragma once

#include "gateway/worker.hpp"

namespace bloomgate::gateway {

// Forwards the request at once. Afterwards it works out what enforcing would have answered, and compares.
void observe(Worker& worker, http::Exchange& exchange, const Match& match);

}  // namespace bloomgate::gateway
