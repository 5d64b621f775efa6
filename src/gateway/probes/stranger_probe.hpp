#pragma once

#include <optional>

#include "gateway/probes/probing_task.hpp"

namespace bloomgate::gateway {

// Whether the origin, on the sample's site, gives the same answer to a stranger whose address is of the client's class.
// If it serves only some addresses, their answers must not be shared. Where that is not known yet, the sample is asked
// for again as a stranger; with `wake`, the result is then empty and `wake` is called soon, on any thread.
std::optional<bool> serves_strangers(Worker& worker, WorkerRoute& route, const Sample& sample,
                                     std::function<void()> wake);

// Has the site's next fill compared with a stranger's answer.
void review_strangers_soon(WorkerRoute& route, std::string_view site);

}  // namespace bloomgate::gateway
