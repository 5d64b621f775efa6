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

// A bare @ or / in a URL's password moves the rest of it into fields that libpq quotes in its errors.
bool has_spilled_password(const std::string& text, const Settings& settings) {
  const auto value = [&](std::string_view keyword) {
    const auto found = settings.find(keyword);
    return found == settings.end() ? std::string_view() : std::string_view(found->second);
  };
  constexpr auto npos = std::string_view::npos;
  const bool is_url = text.starts_with("postgres://") || text.starts_with("postgresql://");
  return value("port").find_first_not_of("0123456789, ") != npos ||
         (is_url && value("host").find('@', 1) != npos && !value("host").starts_with('/')) ||
         (is_url && value("dbname").find('@') != npos && value("user").empty());
}

// libpq's own message is dropped, since it quotes the string.
Settings parse(const std::string& text) {
  PQconninfoOption* options = PQconninfoParse(text.c_str(), nullptr);
  const bool parsed = options != nullptr;
  Settings settings = take_settings(options);
  if (!parsed || has_spilled_password(text, settings)) {
    throw SetupError(
        "the PostgreSQL connection string is malformed: write postgresql://user:password@host:port/database, with "
        "special characters percent-encoded, or keyword=value pairs");
  }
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
