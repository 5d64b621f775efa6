#pragma once

#include "gateway/probes/probing_task.hpp"

namespace bloomgate::gateway {

// A spot check of the cache: the sample is fetched again and compared. A difference means that the answer reads
// something that the route does not list. Unless somebody chose the answer's lifetime, the route then stops storing.
void audit_hit(Worker& worker, WorkerRoute& route, const Sample& sample);

}  // namespace bloomgate::gateway
