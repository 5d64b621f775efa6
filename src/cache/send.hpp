#pragma once

#include <string_view>

#include "cache/entry.hpp"
#include "http/exchange.hpp"

namespace bloomgate::cache {

enum class Provenance {
  stored,
  first_hand,  // fetched for this very request, so an Age of zero is left out (RFC 9111 section 5.1)
};

// Answers a GET or HEAD from an entry of kind response, which ends the exchange. It applies conditionals (304, 412) and
// a single byte range (206, 416). Each of `extra_fields` ends in CRLF.
void send(const EntryPtr& entry, http::Exchange& exchange, std::string_view extra_fields, WallTime now,
          Provenance provenance = Provenance::stored);

}  // namespace bloomgate::cache
