#include "postgres/connection_string.hpp"

#include <libpq-fe.h>

#include <algorithm>
#include <map>
#include <memory>

#include "base/error.hpp"
#include "base/text.hpp"

namespace bloomgate::postgres {
namespace {

using Settings = std::map<std::string, std::string, std::less<>>;

Settings take_settings(PQconninfoOption* options) {
  const std::unique_ptr<PQconninfoOption, decltype(&PQconninfoFree)> owner(options, PQconninfoFree);
  Settings settings;
  for (const auto* option = options; option != nullptr && option->keyword != nullptr; ++option) {
    if (option->val != nullptr) settings[option->keyword] = option->val;
  }
  return settings;
}

bool is_url(std::string_view text) {
  return text.starts_with("postgres://") || text.starts_with("postgresql://");
}

// libpq ends a URL's password at the first @ or /, and moves the rest of it into fields that its errors quote.
bool has_spilled_password(std::string_view text, const Settings& settings) {
  constexpr auto npos = std::string_view::npos;
  const auto port = settings.find("port");
  if (port != settings.end() && port->second.find_first_not_of("0123456789, ") != npos) return true;
  if (!is_url(text)) return false;
  text.remove_prefix(text.find("//") + 2);
  const std::size_t end = text.find_first_of("@/");
  const bool has_user = end != npos && text[end] == '@';
  const std::string_view rest = has_user ? text.substr(end + 1) : text;
  const bool may_have_password = text.substr(0, end).find(':') != npos;
  return rest.substr(0, rest.find_first_of(may_have_password ? "?" : "/?")).find('@') != npos;
}

bool parses(const std::string& text) {
  PQconninfoOption* options = PQconninfoParse(text.c_str(), nullptr);
  PQconninfoFree(options);
  return options != nullptr;
}

// Frameworks add parameters of their own. None is named if an @ follows, since it might then be part of a password.
std::string unknown_parameters(const std::string& url) {
  std::string_view query = url;
  const std::string base(take_until(query, '?'));
  if (query.find('@') != std::string_view::npos || !parses(base)) return {};
  std::string names;
  while (!query.empty()) {
    const std::string_view pair = take_until(query, '&');
    const std::string name(pair.substr(0, pair.find('=')));
    const bool is_plain = std::ranges::all_of(name, [](char c) { return is_alphanumeric(c) || c == '_'; });
    if (name.size() == pair.size() || !is_plain || parses("postgresql://?" + name + "=true")) continue;
    names.append(names.empty() ? "\"" : ", \"").append(name).append("\"");
  }
  return names;
}

// libpq's own message is dropped, since it quotes the string.
std::string fault_in(const std::string& text) {
  const std::size_t scheme_end = text.find("://");
  if (!is_url(text) && scheme_end != std::string::npos && text.find_first_of(" =") > scheme_end) {
    return "the PostgreSQL URL must begin with postgresql://, without jdbc: or a driver's name";
  }
  if (const std::string names = is_url(text) ? unknown_parameters(text) : ""; !names.empty()) {
    const bool names_schema = to_lower(names).find("schema") != std::string::npos;
    return "the PostgreSQL URL has parameters that only your application knows: remove " + names +
           (names_schema ? ", and write tables with their schema, such as shop.products" : "");
  }
  return "the PostgreSQL connection string is malformed: write postgresql://user:password@host:port/database, with "
         "special characters percent-encoded (@ as %40, / as %2F, % as %25), or keyword=value pairs";
}

Settings parse(const std::string& text) {
  PQconninfoOption* options = PQconninfoParse(text.c_str(), nullptr);
  const bool parsed = options != nullptr;
  Settings settings = take_settings(options);
  if (!parsed || has_spilled_password(text, settings)) throw SetupError(fault_in(text));
  return settings;
}

std::string quoted(const std::string& value) {
  if (!value.empty() && value.find_first_of(" \t\r\n'\\") == std::string::npos) return value;
  std::string text = "'";
  for (const char c : value) {
    if (c == '\'' || c == '\\') text += '\\';
    text += c;
  }
  return text += '\'';
}

bool is_secret(const Settings::value_type& setting) {
  return setting.first.ends_with("password") || setting.first.ends_with("secret");
}

}  // namespace

void validate_connection_string(const std::string& connection_string) {
  parse(connection_string);
}

bool has_password(const std::string& connection_string) {
  return std::ranges::any_of(parse(connection_string), is_secret);
}

std::string without_password(const std::string& connection_string) {
  Settings settings = parse(connection_string);
  if (std::erase_if(settings, is_secret) == 0) return connection_string;
  std::string text;
  for (const auto& [keyword, value] : settings) {
    text.append(text.empty() ? "" : " ").append(keyword).append("=").append(quoted(value));
  }
  return text;
}

std::string role_of(const std::string& connection_string) {
  const std::string named = parse(connection_string)["user"];
  return named.empty() ? take_settings(PQconndefaults())["user"] : named;
}

}  // namespace bloomgate::postgres
