#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/body_memory.hpp"
#include "base/memory_file.hpp"
#include "cache/options.hpp"
#include "cache/request.hpp"
#include "cache/stamp.hpp"
#include "http/message.hpp"

namespace bloomgate::cache {

class CompressedCopies;

// What an entry is, and for how long.
struct Standing {
  enum class Kind : std::uint8_t {
    response,
    null,         // the row does not exist
    tombstone,    // the same, with no expiry
    uncacheable,  // the last fill could not be stored, so waiting for another is pointless
  };

  Kind kind = Kind::response;
  bool must_revalidate = false;  // never to be served stale
  int status = 0;
  Stamp stamp;
  std::uint64_t filter_generation = 0;  // of a tombstone

  WallTime requested;  // when its fill began
  WallTime born;       // when its age was zero
  WallTime expires;
  WallTime stale_limit;                  // how far a request's max-stale may reach
  Duration stale_if_error = 0s;          // how long past `expires` it may cover an error, by the route or by the origin
  Duration stale_while_revalidate = 0s;  // how long past `expires` it may be served while it is fetched again
};

// What the cache knows of one variant or of a whole resource. It never changes once it is made, but for gaining
// compressed copies.
struct Entry : Standing {
  Entry() = default;
  Entry(const Entry&) = delete;
  Entry& operator=(const Entry&) = delete;

  std::string_view head;  // the status line and fields, without Age, framing and the blank line
  std::string_view body;
  std::string_view etag;  // these four within `head`, and empty if there is none
  std::string_view last_modified;
  std::string_view content_type;
  std::string_view content_encoding;
  std::string_view accept;                      // of its fill; empty if the answer does not depend on it
  std::string_view vary;                        // the names in Vary that the key does not cover, joined by commas
  std::string_view selection;                   // a digest of the request's values for those
  std::string storage;                          // what the views point into
  std::unique_ptr<const MemoryFile> body_file;  // if set, `body` points here instead
  body_memory::Charge charge;                   // for the body
  std::shared_ptr<CompressedCopies> copies;     // null unless it may be compressed

  std::size_t file_size() const { return body_file ? body.size() : 0; }
  bool has_validator() const { return !etag.empty() || !last_modified.empty(); }
};

using EntryPtr = std::shared_ptr<const Entry>;

// `requested` is a time before PostgreSQL was asked, here and below.
EntryPtr make_json_entry(std::string_view json, const Policy& policy, const Stamp& stamp, WallTime requested);
EntryPtr make_null_entry(const Policy& policy, const Stamp& stamp, WallTime requested);
EntryPtr make_tombstone(const Stamp& stamp, std::uint64_t filter_generation, WallTime requested);

// The same entry in the form that is cheapest to send many times.
EntryPtr for_many_hits(const EntryPtr& entry);

// It lasts a few seconds. Storing it replaces the key's entry, so store none for an error that the entry may cover.
// With `accept`, it is only about requests that have that Accept.
EntryPtr make_uncacheable_marker(const Stamp& stamp, WallTime now, std::string_view accept = {});

// Whether it may be used without the origin, if its stamp is current (RFC 9111 sections 4.2 and 5.2.1).
// Directives apply to responses alone, so no client can get past a null entry.
bool is_fresh(const Entry& entry, WallTime now, const RequestDirectives& directives = {});

// Whether it may be used, though it has expired, while it is fetched again (RFC 5861 section 3).
bool may_serve_while_revalidating(const Entry& entry, WallTime now, const RequestDirectives& directives);

// Whether it may stand in for an error, whatever its stamp (RFC 5861 section 4, RFC 9111 section 4.2.4).
bool may_replace_error(const Entry& entry, const Policy& policy, WallTime now);

// Whether an entry with the request's key suits its Accept and Accept-Encoding, and was selected by the same
// values of what Vary names (RFC 9111 section 4.1).
bool vary_matches(const Entry& entry, const http::Request& request);

// What Entry::accept would be for this request.
std::string accept_of(const http::Request& request, const Policy& policy);

// What Entry::selection would be for this request.
std::string selection_of(const http::Request& request, std::string_view vary);

}  // namespace bloomgate::cache
