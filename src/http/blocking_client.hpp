#pragma once

#include <string>

#include "http/message.hpp"
#include "http/origin_options.hpp"

namespace bloomgate::http {

struct BlockingResult {
  std::string failure;  // empty if there is a response
  Response response;
  std::string body;
};

// One request on a loop of its own, for commands and tests. Host defaults to the origin's.
BlockingResult send_and_wait(const OriginOptions& options, std::string_view method, std::string_view target,
                             const Fields& fields = {}, std::string_view body = {});

// Asks one of an upstream's backends for its health path, or without one for the head of "/".
BlockingResult ask_backend(const OriginOptions& upstream, const Origin& backend, const net::TlsTrust& trust);

}  // namespace bloomgate::http
