#pragma once

#include <memory>
#include <string_view>

#include "cache/entry.hpp"

// What the code that makes entries shares with the code that sends them.
namespace bloomgate::cache {

struct Content {
  std::string_view head;
  std::string_view body;
  std::string_view vary;
  std::string_view selection;
  std::string_view accept;
};

// An entry that holds a copy of the content, and whose times are yet to be set.
std::shared_ptr<Entry> assemble(int status, const Content& content);

// Up to a tenth less than `ttl`, so that entries made together do not expire together.
Duration jittered(Duration ttl);

// Applies the policy to `expires`, `stale_limit` and `stale_if_error`. Call it when the other members are set.
void set_expiry(Entry& entry, WallTime expires, const Policy& policy);

// Calls `visit` with the name and value of each field of an entry's head.
template <class Visit>
void for_each_field(std::string_view head, Visit visit) {
  http::for_each_field_line(http::without_status_line(head), visit);
}

inline bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::any_of(names, [&](std::string_view listed) { return iequals(name, listed); });
}

// An entity tag without its mark of weakness (RFC 9110 section 8.8.3).
constexpr std::string_view opaque_tag(std::string_view etag) {
  return etag.starts_with("W/") ? etag.substr(2) : etag;
}

}  // namespace bloomgate::cache
