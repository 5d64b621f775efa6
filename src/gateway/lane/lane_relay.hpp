#pragma once

#include "gateway/upstream/forward.hpp"

namespace bloomgate::gateway {

// Forwards the request when the narrow lane admits it, or answers 503. `key` is as the client wrote it.
void take_narrow_lane(Worker& worker, http::Exchange& exchange, WorkerRoute& route, std::string_view key, Cause cause);

}  // namespace bloomgate::gateway
