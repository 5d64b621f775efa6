#pragma once

#include "app/config/field.hpp"
#include "http/origin_options.hpp"

namespace bloomgate::app {

// Reads "upstream" and "upstreams" into `options`, whose limits and timeouts are already set and are their defaults.
void read_upstreams(const Field& top, const net::Endpoint& listen, http::OriginOptions& options);

}  // namespace bloomgate::app
