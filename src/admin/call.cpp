#include "admin/call.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "base/text.hpp"
#include "http/exchange.hpp"

namespace bloomgate::admin {
namespace {

constexpr std::string_view kSafetyFields =
    "Cache-Control: no-store\r\n"
    "X-Content-Type-Options: nosniff\r\n"
    "Referrer-Policy: no-referrer\r\n"
    "Content-Security-Policy: default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'\r\n";

// Unlike a URL parser, this takes the braces in a route's name as they are typed.
std::string form_decode(std::string_view text) {
  std::string decoded;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] != '%') {
      decoded += text[at] == '+' ? ' ' : text[at];
      continue;
    }
    const std::string_view digits = text.substr(at + 1, 2);
    unsigned char byte = 0;
    if (std::from_chars(digits.data(), digits.data() + digits.size(), byte, 16).ptr - digits.data() != 2) {
      throw Refusal(400, "a % in the query must be followed by two hexadecimal digits");
    }
    decoded += static_cast<char>(byte);
    at += 2;
  }
  return decoded;
}

}  // namespace

Parameters::Parameters(std::string_view query, const std::vector<std::string_view>& allowed) {
  while (!query.empty()) {
    std::string_view pair = take_until(query, '&');
    if (pair.empty()) continue;
    std::string name = form_decode(take_until(pair, '='));
    if (std::ranges::find(allowed, name) == allowed.end()) {
      const std::string known = allowed.empty() ? "none" : fmt::to_string(fmt::join(allowed, ", "));
      throw Refusal(400, fmt::format("unknown parameter \"{}\"; this endpoint takes {}", name, known));
    }
    values_.emplace_back(std::move(name), form_decode(pair));
  }
}

std::vector<std::string> Parameters::all(std::string_view name) const {
  std::vector<std::string> found;
  for (const auto& [given, value] : values_) {
    if (given == name) found.push_back(value);
  }
  return found;
}

std::optional<std::string> Parameters::find(std::string_view name) const {
  const std::vector<std::string> found = all(name);
  if (found.size() > 1) throw Refusal(400, fmt::format("the parameter {} is given more than once", name));
  return found.empty() ? std::nullopt : std::optional(found.front());
}

std::string Parameters::require(std::string_view name) const {
  if (auto value = find(name)) return std::move(*value);
  throw Refusal(400, fmt::format("the parameter {} is required", name));
}

bool Parameters::flag(std::string_view name) const {
  const std::string value = to_lower(find(name).value_or("false"));
  if (value == "true" || value == "1" || value.empty()) return true;
  if (value == "false" || value == "0") return false;
  throw Refusal(400, fmt::format("the parameter {} must be true or false", name));
}

std::string to_text(const Json& value) {
  return value.dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

void reply(http::Exchange& exchange, int status, std::string_view content_type, std::string_view body,
           std::string_view fields) {
  std::string head;
  http::append_status_line(head, status);
  http::append_field(head, "Content-Type", content_type);
  exchange.reply(status, {head, kSafetyFields, fields}, body);
}

void reply(http::Exchange& exchange, int status, const Json& body) {
  reply(exchange, status, "application/json", to_text(body));
}

void reply(http::Exchange& exchange, const Refusal& refusal) {
  reply(exchange, refusal.status, "application/json", to_text({{"error", refusal.what()}}), refusal.fields);
}

}  // namespace bloomgate::admin
