#include "cache/directives.hpp"

#include <array>

namespace bloomgate::cache {
namespace {

constexpr auto kFlags = std::to_array<std::pair<std::string_view, bool CacheControl::*>>({
    {"no-store", &CacheControl::no_store},
    {"no-cache", &CacheControl::no_cache},
    {"private", &CacheControl::is_private},
    {"public", &CacheControl::is_public},
    {"must-revalidate", &CacheControl::must_revalidate},
    {"proxy-revalidate", &CacheControl::proxy_revalidate},
    {"must-understand", &CacheControl::must_understand},
    {"only-if-cached", &CacheControl::only_if_cached},
});

constexpr auto kNumbers = std::to_array<std::pair<std::string_view, std::optional<Duration> CacheControl::*>>({
    {"max-age", &CacheControl::max_age},
    {"s-maxage", &CacheControl::s_maxage},
    {"stale-if-error", &CacheControl::stale_if_error},
    {"stale-while-revalidate", &CacheControl::stale_while_revalidate},
    {"min-fresh", &CacheControl::min_fresh},
    {"max-stale", &CacheControl::max_stale},
});

// `argument` is what follows a directive's name: =60 or ="60".
Duration seconds_in(std::string_view argument) {
  if (!argument.starts_with('=')) return 0s;
  argument.remove_prefix(1);
  if (argument.size() > 1 && argument.starts_with('"') && argument.ends_with('"')) {
    argument = argument.substr(1, argument.size() - 2);
  }
  return parse_delta_seconds(argument).value_or(0s);
}

void apply(std::string_view directive, CacheControl& control) {
  const std::string_view name = directive.substr(0, directive.find_first_of("=; \t"));
  const std::string_view argument = directive.substr(name.size());
  for (const auto& [known, flag] : kFlags) {
    if (iequals(name, known)) control.*flag = true;
  }
  for (const auto& [known, number] : kNumbers) {
    if (!iequals(name, known) || control.*number) continue;
    control.*number = number == &CacheControl::max_stale && argument.empty() ? kForever : seconds_in(argument);
  }
}

std::optional<CacheControl> parse_field(const http::Fields& fields, std::string_view name) {
  std::optional<CacheControl> control;
  for (const http::Field& field : fields) {
    if (!iequals(field.name, name)) continue;
    if (!control) control.emplace();
    for (std::string_view list = field.value; !list.empty();) apply(take_member(list), *control);
  }
  return control;
}

}  // namespace

std::optional<Duration> parse_delta_seconds(std::string_view text) {
  if (text.empty() || !std::ranges::all_of(text, is_digit)) return std::nullopt;
  const auto seconds = parse_number<std::int32_t>(text);
  return seconds ? std::chrono::seconds(*seconds) : kForever;
}

std::string_view take_member(std::string_view& list) {
  std::size_t end = 0;
  bool quoted = false;
  for (; end < list.size() && (quoted || list[end] != ','); ++end) {
    if (list[end] == '"') quoted = !quoted;
    // Escapes count outside quotes too, so that only one quote in a list can be left open and cause a second scan.
    if (list[end] == '\\' && list.substr(end + 1, 1) != ",") ++end;
  }
  // A quote that never closes must not hide a later `private`.
  if (quoted) return trim(take_until(list, ','));
  const std::string_view member = list.substr(0, end);
  list.remove_prefix(std::min(list.size(), end + 1));
  return trim(member);
}

CacheControl CacheControl::parse(const http::Fields& fields) {
  return parse_field(fields, "cache-control").value_or(CacheControl{.no_cache = fields.lists("pragma", "no-cache")});
}

// One that is malformed or says nothing known here is passed over. Only a lifetime of its own lets it hide a `private`.
std::optional<CacheControl> CacheControl::parse_targeted(const http::Fields& fields) {
  const auto control = parse_field(fields, "cdn-cache-control");
  if (!control || control == CacheControl{}) return std::nullopt;
  if (control->no_store || control->is_private) return control;
  const std::string whole = fields.joined("cdn-cache-control");
  for (std::string_view list = whole; !list.empty();) {
    const std::string_view member = take_member(list);
    if (member.empty() || to_lower(member.substr(0, 1)).find_first_of("abcdefghijklmnopqrstuvwxyz*") != 0) {
      return std::nullopt;
    }
  }
  const CacheControl general = parse(fields);
  const bool has_lifetime = control->max_age || control->s_maxage;
  return has_lifetime || !(general.no_store || general.is_private) ? control : std::nullopt;
}

}  // namespace bloomgate::cache
