#pragma once

#include <array>
#include <string_view>

#include "cache/entry.hpp"

// What an origin's response means to the cache.
namespace bloomgate::cache {

// Why a response must not be stored, or given to another client (RFC 9111 section 3).
enum class Refusal {
  none,
  status,  // partial, about one request's conditions, or not 200 and without a lifetime
  no_store,
  is_private,
  set_cookie,
  vary_all,       // "*", or the client's address when the key lacks it
  authorization,  // the request's credentials are not in the key, and the origin did not allow sharing (section 3.5)
  never_usable,   // stale from the start, with no validator and no use in an error
  stream,         // its client wants each part as it comes, and it may never end
};
constexpr auto kRefusalNames = std::to_array<std::string_view>(
    {"none", "status", "no_store", "private", "set_cookie", "vary_all", "authorization", "never_usable", "stream"});

constexpr std::string_view name_of(Refusal refusal) {
  return kRefusalNames[static_cast<std::size_t>(refusal)];
}

// A GET that was sent as a FillRequest, and the head of its answer.
struct Fill {
  const http::Request& request;  // the client's
  const http::Response& response;
  const Policy& policy;
  Stamp stamp;
  WallTime requested;
  WallTime responded;
  std::string_view default_type;  // the Content-Type that the route lately gave for Accept: */*, if known
};

// It does not judge the body's size: see StoreOptions::max_entry_bytes.
Refusal refusal_to_store(const Fill& fill);

// Whether the origin said for how long the response may be used, so that the route's ttl plays no part.
bool has_lifetime(const Fill& fill);

// `body` must be whole. An entry of a refused response may be sent to the fill's own client, and to no other.
EntryPtr make_entry(const Fill& fill, std::string_view body);

struct Refreshed {
  EntryPtr entry;  // null if the 304 is about another representation: ask again without validators
  Refusal refusal = Refusal::none;
  bool has_lifetime = false;
};

// `old` as updated by the fill's 304 (RFC 9111 sections 3.2 and 4.3.4).
Refreshed refresh(const Entry& old, const Fill& fill);

}  // namespace bloomgate::cache
