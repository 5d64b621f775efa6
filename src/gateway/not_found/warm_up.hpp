#pragma once

#include "gateway/not_found/not_found_hints.hpp"
#include "gateway/worker.hpp"

// Learning the origin's 404s before any client asks, from the hints of the gateway that this one replaces.
namespace bloomgate::gateway {

HintsByRoute collect_hints(const Plan& plan);

void adopt_exceptions(const Plan& plan, const HintsByRoute& hints);

// Calls `done` once the origin has been probed for each profile, or after a few seconds.
void learn_not_founds(Worker& worker, HintsByRoute hints, WarmedUp done);

}  // namespace bloomgate::gateway
