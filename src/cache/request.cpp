#include "cache/request.hpp"

#include <span>
#include <utility>

#include "cache/assemble.hpp"
#include "cache/directives.hpp"
#include "cache/entry.hpp"
#include "cache/header_roles.hpp"
#include "cache/ignoring.hpp"
#include "cache/negotiation.hpp"

namespace bloomgate::cache {
namespace {

bool names(const std::vector<std::string>& list, std::string_view name) {
  return std::ranges::any_of(list, [&](const std::string& listed) { return iequals(listed, name); });
}

bool is_for_the_cache(Role role) {
  return role == Role::directive || role == Role::conditional || role == Role::precondition;
}

// The headers of a key, in an order of their own. No target, name or value can hold a line break, and no name a colon,
// so different requests give different keys.
class KeyedFields {
 public:
  // Append the value to the result.
  std::string& add(std::string_view name) {
    if (size_ == lines_.size()) lines_.emplace_back();
    std::string& line = lines_[size_++];
    line.clear();
    for (const char c : name) line.push_back(to_lower(c));
    return line += ':';
  }

  void drop_last() { --size_; }

  // Repeats of one name keep their order.
  void move_to(std::string& key) {
    const auto name_of = [](std::string_view line) { return line.substr(0, line.find(':')); };
    const auto used = std::span(lines_).first(std::exchange(size_, 0));
    for (auto line = used.begin(); line != used.end(); ++line) {
      std::rotate(std::ranges::upper_bound(used.begin(), line, name_of(*line), {}, name_of), line, line + 1);
    }
    for (const std::string& line : used) key.append(line).push_back('\n');
  }

 private:
  std::vector<std::string> lines_;  // kept for their memory
  std::size_t size_ = 0;
};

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
  for (bool quoted = false; !value.empty();) {
    const std::string_view pair = value.substr(0, value.find_first_of(";,"));
    if (quoted || !is_plain_address_pair(trim(pair))) key.append(pair);
    quoted = quoted || std::ranges::count(pair, '"') % 2 != 0 || pair.find('\\') != std::string_view::npos;
    key.append(value.substr(pair.size(), 1));
    value.remove_prefix(std::min(value.size(), pair.size() + 1));
  }
}

// A field that Connection names is in the key yet never reaches the origin, which would poison the entry.
bool names_end_to_end_field(std::string_view connection) {
  while (!connection.empty()) {
    const std::string_view option = trim(take_until(connection, ','));
    if (!option.empty() && !is_one_of(option, {"keep-alive", "close", "te", "upgrade", "http2-settings"})) {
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
  key.has_other_variant = false;
  text.assign(resource).push_back(sender.secure ? 's' : 'p');
  text.push_back(static_cast<char>(sender.client_class));
  text.push_back(static_cast<char>(sender.claimed_class));
  text.append(request.host).push_back('\n');
  result.is_trimmed = result.has_ignored_params = append_kept_target(text, request.target, policy);
  text.push_back('\n');

  thread_local KeyedFields keyed;
  if (is_keyed_by_address(policy)) keyed.add("") += sender.address;
  bool has_directives = false;
  for (const auto& [name, value] : request.fields) {
    const Role usual = look_up_header(name).role;
    const Role role = role_under(policy, name, usual);
    if (usual == Role::cookie && role != Role::harmless) {
      std::string& line = keyed.add(name);
      const std::size_t empty_size = line.size();
      result.is_trimmed |= append_kept_cookies(line, value, policy);
      const bool has_any = line.size() > empty_size;
      if (has_any && role == Role::cookie) bypass(Bypass::cookie, name);
      if (!has_any || role == Role::cookie) keyed.drop_last();
      continue;
    }
    switch (role) {
      case Role::negotiated:
        if (policy.compress && iequals(name, "accept-encoding") && value != "identity") result.is_trimmed = true;
        break;
      case Role::harmless:
      case Role::conditional:
      case Role::cookie:
        break;
      case Role::dropped:
        result.is_trimmed = true;
        break;
      case Role::host:
        if (value != request.host) keyed.add(name) += value;
        break;
      case Role::keyed:
        if (iequals(name, "accept-language")) {
          append_without_spaces(keyed.add(name), to_lower(value));
        } else {
          keyed.add(name) += value;
        }
        break;
      case Role::proxy_set:
        if (sender.trusted) keyed.add(name) += value;
        break;
      case Role::forwarded:
        if (sender.trusted) append_forwarded(keyed.add(name), value);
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
      case Role::unknown:
        bypass(Bypass::header, name);
        break;
    }
  }
  keyed.move_to(text);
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
  const Role role = role_under(policy, header);
  return role == Role::harmless || role == Role::forwarded || role == Role::connection;
}

bool is_keyed_by_address(const Policy& policy) {
  return names(policy.key_headers, "x-forwarded-for") || names(policy.key_headers, "forwarded");
}

bool is_keyed_by_caller(const http::Request& request, const Policy& policy) {
  std::string cookies;
  return is_keyed_by_address(policy) || std::ranges::any_of(request.fields, [&](const http::Field& field) {
           if (!names(policy.key_headers, field.name)) return false;
           if (iequals(field.name, "cookie")) append_kept_cookies(cookies, field.value, policy);
           return !cookies.empty() || iequals(field.name, "authorization");
         });
}

FillRequest::FillRequest(const http::Request& client, const Policy& policy, const Entry* old) : Request(client) {
  append_kept_target(target_, client.target, policy);
  target = target_;
  std::erase_if(fields, [&](const http::Field& field) {
    const Role role = role_under(policy, field.name);
    if (role == Role::harmless || !iequals(field.name, "cookie"))
      return role == Role::dropped || is_for_the_cache(role);
    append_kept_cookies(cookies_.append(cookies_.empty() ? "" : "; "), field.value, policy);
    return true;
  });
  if (!cookies_.empty()) fields.push_back({"Cookie", cookies_});
  if (old != nullptr && !old->etag.empty()) fields.push_back({"If-None-Match", old->etag});
  if (old != nullptr && !old->last_modified.empty()) fields.push_back({"If-Modified-Since", old->last_modified});
  if (policy.compress) accept_only({});
}

void FillRequest::accept_only(std::string_view content_encoding) {
  std::erase_if(fields, [](const http::Field& field) { return iequals(field.name, "accept-encoding"); });
  fields.push_back({"Accept-Encoding", content_encoding.empty() ? "identity" : content_encoding});
}

}  // namespace bloomgate::cache
