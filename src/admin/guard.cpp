#include "admin/guard.hpp"

#include "admin/call.hpp"
#include "admin/options.hpp"
#include "base/hash.hpp"
#include "base/text.hpp"

namespace bloomgate::admin {
namespace {

void require_local_caller(const http::Request& request) {
  if (!request.host.empty() && !is_loopback(host_name(request.host))) {
    throw Refusal(403, "without admin.token, the Host must be localhost or a loopback address");
  }
  const std::string own_origin = "http://" + std::string(request.host);
  if (request.fields.has("Origin") && !iequals(request.fields.joined("Origin"), own_origin)) {
    throw Refusal(403, "without admin.token, pages from another origin are refused");
  }
}

void require_token(const http::Request& request, std::string_view token) {
  std::string_view credentials = request.fields.find("Authorization").value_or("");
  const std::string_view scheme = take_until(credentials, ' ');
  if (iequals(scheme, "Bearer") && secrets_equal(trim(credentials), token)) return;
  throw Refusal(401, "send the admin token as Authorization: Bearer TOKEN",
                "WWW-Authenticate: Bearer realm=\"bloomgate\"\r\n");
}

}  // namespace

void admit(const http::Request& request, std::string_view token, Access access) {
  if (token.empty()) return require_local_caller(request);
  if (access == Access::guarded) require_token(request, token);
}

std::string_view host_name(std::string_view host_and_port) {
  if (host_and_port.starts_with('[')) return take_until(host_and_port, ']').substr(1);
  return take_until(host_and_port, ':');
}

}  // namespace bloomgate::admin
