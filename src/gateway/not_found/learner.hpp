#pragma once

#include "gateway/worker.hpp"

namespace bloomgate::gateway {

// Starts or joins the probes that find the origin's answer for an absent key, for clients of this profile. `key` is one
// such key; probes never use it as it is. If true, `wake` is called soon, on any thread.
bool start_learning(Worker& worker, WorkerRoute& route, const ClientProfile& profile, std::string_view key,
                    std::function<void()> wake);

}  // namespace bloomgate::gateway
