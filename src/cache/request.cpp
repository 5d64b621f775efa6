#include "cache/request.hpp"

#include "cache/directives.hpp"
#include "cache/entry.hpp"
#include "cache/header_roles.hpp"

namespace bloomgate::cache {
namespace {

bool names(const std::vector<std::string>& list, std::string_view name) {
  return std::ranges::any_of(list, [&](const std::string& listed) { return iequals(listed, name); });
}

bool is_for_the_cache(Role role) {
  return role == Role::directive || role == Role::conditional || role == Role::precondition;
}

// The header's role on this route. A policy cannot take a header out of the key.
Role role_under(const Policy& policy, std::string_view name, Role role) {
  if (is_for_the_cache(role) || role == Role::connection || role == Role::proxy_set) return role;
  if (names(policy.key_headers, name)) return Role::keyed;
  if (role != Role::unknown && role != Role::authorization && role != Role::cookie) return role;
  const bool is_ignored =
      names(policy.ignore_headers, name) || (role == Role::unknown && names(policy.ignore_headers, "*"));
  return is_ignored ? Role::harmless : role;
}

// No target, name or value can hold a line break, and no name a colon, so different requests give different keys.
void append_keyed(std::string& key, std::string_view lower_case_name, std::string_view value) {
  key.append(lower_case_name).push_back(':');
  key.append(value).push_back('\n');
}

// A `for=` or `by=` pair that no parser could read as anything more.
bool is_plain_address_pair(std::string_view pair) {
  const std::string_view name = take_until(pair, '=');
  if (!iequals(name, "for") && !iequals(name, "by")) return false;
  if (pair.size() > 1 && pair.starts_with('"') && pair.ends_with('"')) pair = pair.substr(1, pair.size() - 2);
  return std::ranges::all_of(
      pair, [](char c) { return is_alphanumeric(c) || std::string_view(".:[]_-").find(c) != std::string_view::npos; });
}

// All of Forwarded but the addresses, which would give each client a key of its own.
void append_forwarded(std::string& key, std::string_view value) {
  key.append("forwarded:");
  for (bool quoted = false; !value.empty();) {
    const std::string_view pair = value.substr(0, value.find_first_of(";,"));
    if (quoted || !is_plain_address_pair(trim(pair))) key.append(pair);
    quoted = quoted || std::ranges::count(pair, '"') % 2 != 0 || pair.find('\\') != std::string_view::npos;
    key.append(value.substr(pair.size(), 1));
    value.remove_prefix(std::min(value.size(), pair.size() + 1));
  }
  key.push_back('\n');
}

// A field that Connection names is in the key yet never reaches the origin, which would poison the entry.
bool names_end_to_end_field(std::string_view connection) {
  while (!connection.empty()) {
    const std::string_view option = trim(take_until(connection, ','));
    if (!option.empty() && !iequals(option, "keep-alive") && !iequals(option, "close") && !iequals(option, "te")) {
      return true;
    }
  }
  return false;
}

}  // namespace

Inspection inspect(const http::Request& request, const http::Sender& sender, const Policy& policy,
                   std::string_view resource, Key& key) {
  Inspection result;
  // The enum lists the more telling reasons first.
  const auto bypass = [&](Bypass reason, std::string_view header) {
    if (result.bypass != Bypass::none && result.bypass <= reason) return;
    result.bypass = reason;
    result.header = header;
  };

  std::string& text = key.text;
  key.resource_size = resource.size();
  text.assign(resource).push_back(sender.secure ? 's' : 'p');
  text.push_back(static_cast<char>(sender.client_class));
  text.append(request.host).push_back('\n');
  text.append(request.target).push_back('\n');

  if (is_keyed_by_address(policy)) {
    append_keyed(text, "", sender.address);
  }

  bool has_directives = false;
  for (const auto& [name, value] : request.fields) {
    const KnownHeader& known = look_up_header(name);
    switch (role_under(policy, name, known.role)) {
      case Role::harmless:
      case Role::conditional:
        break;
      case Role::keyed:
        if (known.name.empty()) {
          for (const char c : name) text.push_back(to_lower(c));
        }
        if (known.name != "host" || value != request.host) append_keyed(text, known.name, value);
        break;
      case Role::proxy_set:
        if (sender.trusted) append_keyed(text, known.name, value);
        break;
      case Role::forwarded:
        if (sender.trusted) append_forwarded(text, value);
        break;
      case Role::connection:
        if (names_end_to_end_field(value)) bypass(Bypass::header, name);
        break;
      case Role::directive:
        has_directives = true;
        break;
      case Role::precondition:
        bypass(Bypass::precondition, name);
        break;
      case Role::authorization:
        bypass(Bypass::authorization, name);
        break;
      case Role::cookie:
        bypass(Bypass::cookie, name);
        break;
      case Role::unknown:
        bypass(Bypass::header, name);
        break;
    }
  }
  if (request.has_body() || request.wants_upgrade) bypass(Bypass::body, {});

  if (has_directives) {
    const CacheControl control = CacheControl::parse(request.fields);
    if (control.no_store) bypass(Bypass::no_store, "Cache-Control");
    result.directives = {control.no_cache, control.only_if_cached, control.max_age, control.min_fresh.value_or(0s),
                         control.max_stale.value_or(0s)};
  }
  return result;
}

bool is_unkeyed(std::string_view header, const Policy& policy) {
  const Role role = role_under(policy, header, look_up_header(header).role);
  return role == Role::harmless || role == Role::forwarded || role == Role::connection;
}

bool is_keyed_by_address(const Policy& policy) {
  return names(policy.key_headers, "x-forwarded-for") || names(policy.key_headers, "forwarded");
}

bool is_keyed_by_caller(const http::Request& request, const Policy& policy) {
  const auto is_keyed = [&](std::string_view name) {
    return request.fields.has(name) && names(policy.key_headers, name);
  };
  return is_keyed_by_address(policy) || is_keyed("authorization") || is_keyed("cookie");
}

http::Fields fill_fields(const http::Request& request, const Entry* old) {
  http::Fields fields;
  fields.reserve(request.fields.size() + 2);
  for (const http::Field& field : request.fields) {
    if (!is_for_the_cache(look_up_header(field.name).role)) fields.push_back(field);
  }
  if (old != nullptr && !old->etag.empty()) fields.push_back({"If-None-Match", old->etag});
  if (old != nullptr && !old->last_modified.empty()) fields.push_back({"If-Modified-Since", old->last_modified});
  return fields;
}

}  // namespace bloomgate::cache
