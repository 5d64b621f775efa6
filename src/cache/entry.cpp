#include "cache/entry.hpp"

#include <fmt/core.h>

#include <utility>

#include "base/random.hpp"
#include "cache/assemble.hpp"
#include "cache/compressed_copies.hpp"
#include "cache/digest.hpp"
#include "cache/directives.hpp"
#include "cache/ignoring.hpp"
#include "cache/negotiation.hpp"
#include "http/date.hpp"

namespace bloomgate::cache {
namespace {

constexpr Duration kMarkerLifetime = 5s;
constexpr std::size_t kSmallestBodyInFile = std::size_t{64} << 10;

void set_origin(Entry& entry, const Stamp& stamp, WallTime requested) {
  entry.stamp = stamp;
  entry.requested = entry.born = requested;
}

std::shared_ptr<Entry> make_bare(Entry::Kind kind, const Stamp& stamp, WallTime requested) {
  auto entry = std::make_shared<Entry>();
  entry->kind = kind;
  entry->must_revalidate = true;
  set_origin(*entry, stamp, requested);
  return entry;
}

// Other fields are compared as lists, in which space around a comma means nothing (RFC 9111 section 4.1).
bool is_free_text(std::string_view name) {
  return iequals(name, "user-agent") || iequals(name, "referer") || iequals(name, "cookie") ||
         iequals(name, "authorization");
}

Digest digest_selection(const http::Request& request, std::string_view vary) {
  thread_local std::string text;
  text.clear();
  while (!vary.empty()) {
    const std::string_view name = take_until(vary, ',');
    for (const http::Field& field : request.fields) {
      if (!iequals(field.name, name)) continue;
      std::string_view rest = field.value;
      do {
        text.append(is_free_text(name) ? std::exchange(rest, {}) : take_member(rest)).push_back('\r');
      } while (!rest.empty());
    }
    text.push_back('\n');
  }
  return digest_of({text});
}

}  // namespace

std::shared_ptr<Entry> assemble(int status, const Content& content) {
  auto entry = std::make_shared<Entry>();
  entry->status = status;
  std::string& storage = entry->storage;
  storage.reserve(content.head.size() + content.body.size() + content.vary.size() + content.selection.size() +
                  content.accept.size());
  const auto keep = [&](std::string_view text) {
    const std::size_t start = storage.size();
    return std::string_view(storage.append(text)).substr(start);
  };
  entry->head = keep(content.head);
  entry->body = keep(content.body);
  entry->charge = body_memory::Charge(entry->body.size());
  entry->vary = keep(content.vary);
  entry->selection = keep(content.selection);
  entry->accept = keep(content.accept);
  for_each_field(entry->head, [&](std::string_view name, std::string_view value) {
    if (iequals(name, "etag")) entry->etag = value;
    if (iequals(name, "last-modified")) entry->last_modified = value;
    if (iequals(name, "content-type")) entry->content_type = value;
    if (iequals(name, "content-encoding") && !iequals(value, "identity")) entry->content_encoding = value;
  });
  return entry;
}

Duration jittered(Duration ttl) {
  return std::chrono::duration_cast<Duration>(std::min(ttl, kForever) * (1 - random_fraction() / 10));
}

void set_expiry(Entry& entry, WallTime expires, const Policy& policy) {
  const WallTime cap = entry.requested + std::min(policy.max_lifetime, kForever);
  entry.expires = std::min(expires, cap);
  entry.stale_while_revalidate = std::min<Duration>(entry.stale_while_revalidate, cap - entry.expires);
  entry.stale_limit = entry.must_revalidate ? entry.expires : cap;
  entry.stale_if_error = entry.must_revalidate ? 0s : std::clamp(policy.stale_if_error, entry.stale_if_error, kForever);
}

EntryPtr make_json_entry(std::string_view json, const Policy& policy, const Stamp& stamp, WallTime requested) {
  std::string head;
  http::append_status_line(head, 200);
  head += fmt::format("{}Content-Type: application/json\r\nETag: \"{:016x}\"\r\n", http::date_field(requested),
                      hash64(json));
  auto copies = CompressedCopies::prepare(policy, 200, head, json.size());
  auto entry = assemble(200, {head, json});
  entry->copies = std::move(copies);
  set_origin(*entry, stamp, requested);
  set_expiry(*entry, requested + jittered(policy.ttl), policy);
  return entry;
}

EntryPtr make_null_entry(const Policy& policy, const Stamp& stamp, WallTime requested) {
  auto entry = make_bare(Entry::Kind::null, stamp, requested);
  set_expiry(*entry, requested + jittered(policy.null_ttl), policy);
  return entry;
}

EntryPtr make_tombstone(const Stamp& stamp, std::uint64_t filter_generation, WallTime requested) {
  auto entry = make_bare(Entry::Kind::tombstone, stamp, requested);
  entry->filter_generation = filter_generation;
  entry->expires = entry->stale_limit = WallTime::max();
  return entry;
}

EntryPtr for_many_hits(const EntryPtr& entry) {
  if (entry->body.size() < kSmallestBodyInFile || entry->body_file) return entry;
  auto file = MemoryFile::copy_of(entry->body);
  if (!file) return entry;
  auto filed = assemble(entry->status, {entry->head, {}, entry->vary, entry->selection, entry->accept});
  static_cast<Standing&>(*filed) = *entry;
  filed->copies = entry->copies;
  filed->body = file->bytes();
  filed->charge = body_memory::Charge(filed->body.size());
  filed->body_file = std::move(file);
  return filed;
}

EntryPtr make_uncacheable_marker(const Stamp& stamp, WallTime now, std::string_view accept) {
  auto entry = make_bare(Entry::Kind::uncacheable, stamp, now);
  entry->expires = entry->stale_limit = now + kMarkerLifetime;
  entry->accept = entry->storage = accept;
  return entry;
}

bool is_fresh(const Entry& entry, WallTime now, const RequestDirectives& directives) {
  if (entry.kind != Entry::Kind::response) return now < entry.expires;
  if (directives.no_cache || (directives.max_age && now - entry.born >= *directives.max_age)) return false;
  return now + directives.min_fresh < std::min(entry.expires + directives.max_stale, entry.stale_limit);
}

bool may_serve_while_revalidating(const Entry& entry, WallTime now, const RequestDirectives& directives) {
  const bool wants_fresh = directives.no_cache || directives.max_age || directives.min_fresh > 0s;
  return !wants_fresh && entry.stale_while_revalidate > 0s && now - entry.expires < entry.stale_while_revalidate;
}

bool may_replace_error(const Entry& entry, const Policy& policy, WallTime now) {
  // An old error is no better than a new one, and an old 404 may be a false one.
  if (entry.kind != Entry::Kind::response || entry.status >= 400 || entry.must_revalidate) return false;
  const Duration window = std::max(policy.stale_if_error, entry.stale_if_error);
  return window > 0s && now - entry.expires < window;
}

bool vary_matches(const Entry& entry, const http::Request& request) {
  if (!entry.accept.empty() && !suits_accept(entry.accept, entry.content_type, request.fields)) return false;
  if (!entry.content_encoding.empty() && !suits_accept_encoding(entry.content_encoding, request.fields)) return false;
  return entry.vary.empty() || entry.selection == bytes_of(digest_selection(request, entry.vary));
}

std::string accept_of(const http::Request& request, const Policy& policy) {
  std::string accept;
  if (role_under(policy, "accept") == Role::negotiated) append_accept(accept, request.fields);
  return accept;
}

std::string selection_of(const http::Request& request, std::string_view vary) {
  return vary.empty() ? std::string() : std::string(bytes_of(digest_selection(request, vary)));
}

}  // namespace bloomgate::cache
