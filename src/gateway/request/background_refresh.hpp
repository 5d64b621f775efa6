#pragma once

#include "gateway/worker.hpp"

namespace bloomgate::gateway {

// Takes the request's steps again with no client waiting, which fetches its entry anew (RFC 5861 section 3).
void refresh_in_background(Worker& worker, const http::Request& request, const http::Peer& peer);

}  // namespace bloomgate::gateway
