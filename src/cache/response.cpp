#include "cache/response.hpp"

#include "cache/assemble.hpp"
#include "cache/compressed_copies.hpp"
#include "cache/directives.hpp"
#include "cache/negotiation.hpp"
#include "http/date.hpp"

namespace bloomgate::cache {
namespace {

// "max-age=0, private, must-revalidate", which Rails sends when the application has said nothing.
bool is_rails_default(CacheControl control) {
  control.must_revalidate = false;
  return control == CacheControl{.is_private = true, .max_age = 0s};
}

// What the response says of its own age and life (RFC 9111 section 4.2).
struct Terms {
  CacheControl control;
  bool has_lifetime = false;  // from the origin
  WallTime born;
  WallTime expires;

  // Section 5.2.2.10 makes s-maxage imply proxy-revalidate.
  bool must_revalidate() const {
    return control.must_revalidate || control.proxy_revalidate || control.no_cache || control.s_maxage;
  }

  // Not so here: beside s-maxage, it is what an origin means to allow.
  Duration stale_while_revalidate() const {
    const bool is_forbidden = control.must_revalidate || control.proxy_revalidate || control.no_cache;
    return is_forbidden ? 0s : control.stale_while_revalidate.value_or(0s);
  }
};

// Section 5.1: the first member counts, and a malformed one is ignored.
Duration age_value(const http::Fields& fields) {
  std::string_view list = fields.find("age").value_or("");
  return parse_delta_seconds(take_member(list)).value_or(0s);
}

// Section 4.2.1. An Expires that is malformed or repeated is in the past (section 5.3).
std::optional<Duration> explicit_lifetime(const http::Fields& fields, const CacheControl& control, WallTime date) {
  if (control.s_maxage) return control.s_maxage;
  if (control.max_age) return control.max_age;
  if (!fields.has("expires")) return std::nullopt;
  return std::clamp(http::parse_date(fields.joined("expires")).value_or(date), date, date + kForever) - date;
}

Terms terms_of(const Fill& fill) {
  const http::Fields& fields = fill.response.fields;
  const auto targeted = CacheControl::parse_targeted(fields);
  Terms terms{targeted ? *targeted : CacheControl::parse(fields)};
  if (fill.policy.override_private && is_rails_default(terms.control)) terms.control = {};

  // Date is in whole seconds, so the time that it is compared with is too.
  const WallTime received = std::chrono::floor<std::chrono::seconds>(fill.responded);
  const WallTime date = std::clamp(http::parse_date(fields.find("date").value_or("")).value_or(received),
                                   received - kForever, received + kForever);
  static const http::Fields no_fields;
  const std::optional<Duration> lifetime = explicit_lifetime(targeted ? no_fields : fields, terms.control, date);
  terms.has_lifetime = lifetime.has_value();

  // Section 4.2.3.
  const WallTime born_by_age = std::min(fill.requested, fill.responded) - age_value(fields);
  terms.born = std::min(born_by_age, fill.responded - (received - date));
  // The route's ttl does not depend on the origin's clock, nor on how long the origin took.
  terms.expires = lifetime ? terms.born + *lifetime : fill.responded - age_value(fields) + jittered(fill.policy.ttl);
  if (terms.control.no_cache) terms.expires = terms.born;
  return terms;
}

bool is_storable_status(int status, const Terms& terms) {
  if (status == 200) return true;
  // These say more about one request or one client than about the resource. RFC 6585 forbids storing the last four.
  constexpr std::array kNever{206, 304, 401, 407, 408, 412, 416, 428, 429, 431, 511};
  if (status < 200 || !terms.has_lifetime || std::ranges::find(kNever, status) != kNever.end()) return false;
  // Section 5.2.2.3, with the statuses that RFC 9110 section 15.1 calls cacheable.
  constexpr std::array kUnderstood{203, 204, 300, 301, 308, 404, 405, 410, 414, 501};
  return !terms.control.must_understand || std::ranges::find(kUnderstood, status) != kUnderstood.end();
}

bool has_unkeyed_credentials(const Fill& fill) {
  return fill.request.fields.has("authorization") && is_unkeyed("authorization", fill.policy);
}

bool is_ever_usable(const Fill& fill, const Terms& terms) {
  const http::Fields& fields = fill.response.fields;
  if (fill.responded < terms.expires || fields.has("etag") || fields.has("last-modified")) return true;
  if (fill.responded - terms.expires < terms.stale_while_revalidate()) return true;
  const Duration window = std::max(fill.policy.stale_if_error, terms.control.stale_if_error.value_or(0s));
  return !terms.must_revalidate() && fill.responded - terms.expires < window;
}

bool is_stream(const http::Response& response) {
  if (response.content_length) return false;
  std::string_view type = response.fields.find("content-type").value_or("");
  return response.fields.lists("x-accel-buffering", "no") ||
         is_one_of(trim(take_until(type, ';')),
                   {"text/event-stream", "multipart/x-mixed-replace", "application/x-ndjson", "application/ndjson",
                    "application/jsonl", "application/json-seq", "application/stream+json"});
}

// Section 3.1, and those that are written anew for each answer.
bool is_stored(const http::HopByHop& hop_by_hop, std::string_view name) {
  return !hop_by_hop.contains(name) && !is_one_of(name, {"age", "content-length", "trailer", "proxy-authenticate",
                                                         "proxy-authentication-info", "proxy-authorization"});
}

std::string unkeyed_vary(const Fill& fill) {
  std::string names;
  const std::string vary = fill.response.fields.joined("vary");
  for (std::string_view list = vary; !list.empty();) {
    const std::string_view name = trim(take_until(list, ','));
    if (name.empty() || !is_unkeyed(name, fill.policy)) continue;
    names.append(names.empty() ? "" : ",").append(to_lower(name));
  }
  return names;
}

// An answer of the type that its client preferred is also the one for */*, if that gets the same type.
std::string widest_accept(const Fill& fill) {
  const std::string accept = accept_of(fill.request, fill.policy);
  const bool is_default = !accept.empty() && fill.response.fields.find("content-type") == fill.default_type;
  return is_default && suits_accept(kAnyType, fill.default_type, fill.request.fields) ? std::string(kAnyType) : accept;
}

// Section 3.2. The stored body's length, coding and range are not the 304's to change.
http::Fields merge(const Entry& old, const http::Fields& update) {
  const http::HopByHop hop_by_hop(update);
  http::Fields updates;
  for (const http::Field& field : update) {
    if (is_one_of(field.name, {"content-length", "content-encoding", "content-range"})) continue;
    if (!hop_by_hop.contains(field.name)) updates.push_back(field);
  }
  http::Fields merged;
  for_each_field(old.head, [&](std::string_view name, std::string_view value) {
    if (!updates.has(name) && !iequals(name, "date")) merged.push_back({name, value});
  });
  merged.insert(merged.end(), updates.begin(), updates.end());
  return merged;
}

// Section 4.3.4.
bool is_about(const Entry& old, const http::Fields& update) {
  if (const auto etag = update.find("etag"); etag && !old.etag.empty()) {
    return opaque_tag(*etag) == opaque_tag(old.etag);
  }
  const auto modified = update.find("last-modified");
  return !modified || old.last_modified.empty() || http::parse_date(*modified) == http::parse_date(old.last_modified);
}

std::string_view reason_of(std::string_view head) {
  std::string_view line = take_until(head, '\r');
  take_until(line, ' ');
  take_until(line, ' ');
  return line;
}

}  // namespace

Refusal refusal_to_store(const Fill& fill) {
  const http::Fields& fields = fill.response.fields;
  const Terms terms = terms_of(fill);
  const CacheControl& control = terms.control;
  if (control.no_store) return Refusal::no_store;
  if (control.is_private) return Refusal::is_private;
  if (fields.has("set-cookie")) return Refusal::set_cookie;
  if (fields.lists("vary", "*")) return Refusal::vary_all;
  if (fields.lists("vary", "x-forwarded-for") && !is_keyed_by_address(fill.policy)) return Refusal::vary_all;
  if (has_unkeyed_credentials(fill) && !control.is_public && !control.s_maxage && !control.must_revalidate) {
    return Refusal::authorization;
  }
  if (!is_storable_status(fill.response.status, terms)) return Refusal::status;
  if (is_stream(fill.response)) return Refusal::stream;
  return is_ever_usable(fill, terms) ? Refusal::none : Refusal::never_usable;
}

bool has_lifetime(const Fill& fill) {
  const Terms terms = terms_of(fill);
  return terms.has_lifetime || terms.control.no_cache;
}

EntryPtr make_entry(const Fill& fill, std::string_view body) {
  const http::Response& response = fill.response;
  thread_local std::string head;
  head.clear();
  http::append_status_line(head, response.status, response.reason);
  const http::HopByHop hop_by_hop(response.fields);
  for (const auto& [name, value] : response.fields) {
    if (is_stored(hop_by_hop, name)) http::append_field(head, name, value);
  }
  if (!response.fields.has("date")) head.append(http::date_field(fill.responded));  // RFC 9110 section 6.6.1

  auto copies = CompressedCopies::prepare(fill.policy, response.status, head, body.size());
  const std::string vary = unkeyed_vary(fill);
  auto entry = assemble(response.status, {head, body, vary, selection_of(fill.request, vary), widest_accept(fill)});
  const Terms terms = terms_of(fill);
  entry->copies = std::move(copies);
  entry->stamp = fill.stamp;
  entry->requested = fill.requested;
  entry->born = terms.born;
  entry->must_revalidate = terms.must_revalidate();
  entry->stale_if_error = terms.control.stale_if_error.value_or(0s);
  entry->stale_while_revalidate = terms.stale_while_revalidate();
  set_expiry(*entry, terms.expires, fill.policy);
  return entry;
}

Refreshed refresh(const Entry& old, const Fill& fill) {
  if (!is_about(old, fill.response.fields) || !body_memory::has_room(old.body.size()))
    return {nullptr, Refusal::status};
  http::Response merged;
  merged.status = old.status;
  merged.reason = reason_of(old.head);
  merged.content_length = old.body.size();
  merged.fields = merge(old, fill.response.fields);
  const Fill whole{fill.request, merged, fill.policy, fill.stamp, fill.requested, fill.responded, fill.default_type};
  EntryPtr entry = make_entry(whole, old.body);
  inherit_copies(*entry, old);
  return {std::move(entry), refusal_to_store(whole), has_lifetime(whole)};
}

}  // namespace bloomgate::cache
