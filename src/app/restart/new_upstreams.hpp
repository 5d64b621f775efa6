#pragma once

#include <set>
#include <string>

#include "http/origin_options.hpp"

// A mistyped address in a new config must not replace a gateway that works.
namespace bloomgate::app {

std::set<std::string> backend_urls(const http::OriginOptions& upstream);

// Names an upstream whose backends are all new and of which none answers; empty if there is none. It blocks.
std::string silent_new_upstream(const http::OriginOptions& upstream, const std::set<std::string>& old_urls);

}  // namespace bloomgate::app
