#include "http/login.hpp"

#include <array>

#include "http/origin_pool.hpp"

namespace bloomgate::http {
namespace {

bool is_login_field(const Field& field) {
  constexpr std::string_view kName = "authorization";  // also after "Proxy-"
  // By prefix, as lenient servers match them. "nego" covers Negotiate and Nego2.
  static constexpr auto kSchemes = std::to_array<std::string_view>({"ntlm", "nego", "kerberos", "pku2u"});
  if (field.name.size() < kName.size() || !iequals(field.name.substr(field.name.size() - kName.size()), kName)) {
    return false;
  }
  for (std::string_view rest = field.value; !rest.empty();) {
    const std::string_view credentials = trim(take_until(rest, ','));
    if (std::ranges::any_of(kSchemes, [&](auto scheme) { return istarts_with(credentials, scheme); })) return true;
  }
  return false;
}

}  // namespace

bool starts_login(std::string_view head) {
  while (!head.empty()) {
    std::string_view line = take_until(head, '\n');
    const std::string_view name = take_until(line, ':');
    if (is_login_field({name, line})) return true;
  }
  return false;
}

bool starts_login(const Fields& fields) {
  return std::ranges::any_of(fields, is_login_field);
}

bool confirms_login(const Response& response) {
  return response.fields.lists("Persistent-Auth", "true");
}

Login::Login() = default;

Login::~Login() = default;

}  // namespace bloomgate::http
