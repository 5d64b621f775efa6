#pragma once

#include <cstdint>
#include <string_view>

namespace bloomgate::cache {

// What a request header means to the cache, before a route's policy is applied.
enum class Role : std::uint8_t {
  unknown,
  harmless,    // origins do not answer by it, or say so in Vary
  keyed,       // origins answer by it, often without saying so
  negotiated,  // an entry serves those whose value it suits: see negotiation.hpp
  dropped,     // the route ignores it, though origins answer by it, so a fill leaves it out
  authorization,
  cookie,
  // A route cannot ignore those from here on.
  proxy_set,  // keyed from a trusted proxy; from anyone else the origin never sees it
  forwarded,  // RFC 7239's field, which mixes the client's address with host and scheme
  host,
  connection,
  directive,
  conditional,   // applied by the cache
  precondition,  // applied by the origin
};

struct KnownHeader {
  std::string_view name;  // in lower case
  Role role = Role::unknown;
};

// For a name that is not known, one whose role is `unknown`.
const KnownHeader& look_up_header(std::string_view name);

}  // namespace bloomgate::cache
