#pragma once

#include "gateway/worker.hpp"

namespace bloomgate::gateway {

// Once the route's keys are loaded, fetches those that its preload query names, as a client would and at a set rate.
void preload(Worker& worker, WorkerRoute& route);

}  // namespace bloomgate::gateway
