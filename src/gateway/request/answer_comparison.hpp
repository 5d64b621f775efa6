#pragma once

#include <optional>
#include <string>

#include "gateway/not_found/not_found.hpp"
#include "gateway/worker.hpp"

// Compares what enforcing would have answered with what the origin did, and counts the result.
namespace bloomgate::gateway {

// A request and the origin's answer to it.
struct ObservedAnswer {
  http::Request request;
  http::Peer peer;
  http::Response response = {};
  std::optional<std::string> body = {};  // unless it is too large to cache
  body_memory::Charge charge = {};

  bool is_whole() const {
    return !request.is_head() && response.status != 206 && response.status != 304 && response.status < 500;
  }
};

void compare_with_not_found(Worker& worker, WorkerRoute& route, ObservedAnswer observed, const NotFound& expected,
                            std::string_view key);
void compare_with_entry(Worker& worker, WorkerRoute& route, ObservedAnswer observed, const cache::Entry& expected);

}  // namespace bloomgate::gateway
