#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "cache/options.hpp"
#include "http/forwarding.hpp"

// What a GET or HEAD request means to the cache.
namespace bloomgate::cache {

struct Entry;

// Why a request must neither use nor fill the cache.
enum class Bypass {
  none,
  authorization,
  cookie,
  header,        // one that is not known to be harmless
  body,          // the request has one, or asks for an upgrade
  no_store,      // RFC 9111 section 5.2.1.5
  precondition,  // If-Match and If-Unmodified-Since are the origin's to judge (RFC 9111 section 4.3.2)
};
constexpr auto kBypassNames =
    std::to_array<std::string_view>({"none", "authorization", "cookie", "header", "body", "no_store", "precondition"});

constexpr std::string_view name_of(Bypass bypass) {
  return kBypassNames[static_cast<std::size_t>(bypass)];
}

// RFC 9111 section 5.2.1.
struct RequestDirectives {
  bool no_cache = false;
  bool only_if_cached = false;  // answer 504 rather than fill
  std::optional<Duration> max_age;
  Duration min_fresh = 0s;
  Duration max_stale = 0s;
};

// What an entry is stored under. Reuse one, and writing it allocates nothing.
struct Key {
  std::string text;  // the resource, then all that selects a variant, but for negotiation and what only Vary names
  std::size_t resource_size = 0;
  bool is_list = false;            // clients can make up any number of these
  bool has_other_variant = false;  // in Redis, whose place an entry for this request must not take

  std::string_view resource() const { return std::string_view(text).substr(0, resource_size); }
};

struct Inspection {
  Bypass bypass = Bypass::none;
  std::string_view header;  // the one at fault, as the client spelt it; empty for Bypass::body
  RequestDirectives directives;
  bool has_ignored_params = false;
  bool is_trimmed = false;  // a fill would leave out some of it, which the origin may want to see
};

// Reads the fields once, and writes `key` even if the request bypasses the cache. `resource` names a row on a route:
// the row's key and a hash of the route's definition, which must cover the policy and the origins. Headers that are
// part of the row's key belong in Policy::key_headers.
Inspection inspect(const http::Request& request, const http::Sender& sender, const Policy& policy,
                   std::string_view resource, Key& key);

// Whether requests that differ in this header can have the same key, so that Vary must tell them apart.
bool is_unkeyed(std::string_view header, const Policy& policy);

// Whether the key holds the peer's address, which the gateway adds to X-Forwarded-For after the key is made.
bool is_keyed_by_address(const Policy& policy);

// Whether the key holds the client's address or its credentials, so that no stranger gets its entries.
bool is_keyed_by_caller(const http::Request& request, const Policy& policy);

// The request that a fill sends: without what the route ignores, conditionals, Range and cache directives, and with the
// validators of `old` if it has any (RFC 9111 section 4.3.1). Pass `old` only if its stamp is current: a row can change
// while its validators do not. It points into the arguments.
class FillRequest : public http::Request {
 public:
  FillRequest(const http::Request& client, const Policy& policy, const Entry* old = nullptr);
  FillRequest(const FillRequest&) = delete;
  FillRequest& operator=(const FillRequest&) = delete;

  // Asks for this Content-Encoding alone, or for none if it is empty. With Policy::compress, a fill asks for none.
  void accept_only(std::string_view content_encoding);

 private:
  std::string target_;
  std::string cookies_;
};

}  // namespace bloomgate::cache
