#pragma once

#include "gateway/worker.hpp"

// A spot check of the gateway's 404s: about once a second, one rejected key is put to the origin. If the origin serves
// it though the table lacks it, the key becomes an exception, which the origin answers for until a later
// probe finds that it no longer serves it.
namespace bloomgate::gateway {

// Keys that are asked for again and again come first: real clients want those.
void note_rejection(WorkerRoute& route, std::string_view key, const ClientProfile& profile, Instant now);

void audit_rejected_key(Worker& worker, WorkerRoute& route, Instant now);

}  // namespace bloomgate::gateway
