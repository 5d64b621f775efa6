#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "cache/entry.hpp"

namespace bloomgate::cache {

// What keeps an entry, which is stored under `stored_key`, from answering a request of the same resource; empty if
// nothing does. Only the Host's value is given, since the others may be secret.
std::vector<std::string> differences(std::string_view stored_key, const Entry& entry, const Key& key,
                                     const http::Request& request);

}  // namespace bloomgate::cache
