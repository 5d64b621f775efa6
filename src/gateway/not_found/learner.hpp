#pragma once

#include "gateway/worker.hpp"

// Finding out how the origin answers for a key that does not exist. `key` is one such; probes never use it as it is.
namespace bloomgate::gateway {

// What the audience's own probes found, or null. It has them repeated now and then.
const NotFound* recall_not_found(Worker& worker, WorkerRoute& guard, const Lessons::Book& book,
                                 const Audience& audience, std::string_view key, Instant now);

// Starts or joins the probes that the audience lacks. If true, `wake` is called soon, on any thread.
bool learn_not_found(Worker& worker, WorkerRoute& guard, const Lessons::Book& book, const Audience& audience,
                     std::string_view key, std::function<void()> wake);

// The site's answer, for a variant that could not be learned; or null.
const NotFound* nearest_not_found(const Lessons::Book& book, const Audience& audience);

}  // namespace bloomgate::gateway
