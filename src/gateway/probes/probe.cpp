#include "gateway/probes/probe.hpp"

#include "gateway/routing/keys.hpp"

namespace bloomgate::gateway {

std::optional<http::Request> request_for_key(const RouteSettings& route, std::string_view key, std::string fields) {
  Parts parts = split_key(key);
  const std::size_t from_headers = route.key_from_headers.size();
  for (std::size_t i = 0; i < from_headers; ++i) http::append_field(fields, route.key_from_headers[i], parts[i]);
  std::vector<std::string> encoded(parts.size());
  for (std::size_t i = from_headers; i < parts.size(); ++i) parts[i] = encoded[i] = encoded_key(parts[i]);
  return http::make_request("GET", PathTemplate(route.path).render(std::span(parts).subspan(from_headers)), fields);
}

bool redirects_to_https(const RouteSettings& route, const Probed& probed) {
  constexpr std::string_view kScheme = "https://";
  const std::string_view location = probed.response.fields.find("Location").value_or("");
  if (probed.status() / 100 != 3 || !istarts_with(location, kScheme)) return false;
  const auto request = request_for_key(route, probed.key, "Host: any\r\n");
  const std::size_t path = location.find('/', kScheme.size());
  return request && path != std::string_view::npos && location.substr(path) == request->target;
}

std::string probe_head(const RouteSettings& route, const ClientProfile& profile, std::string_view key,
                       std::string_view default_host) {
  const http::Sender stranger = profile.stranger();
  std::string fields = profile.fields();
  http::append_field(fields, "User-Agent", kProbeAgent);
  http::append_field(fields, "Accept-Encoding", "identity");
  http::append_field(fields, "X-Real-IP", http::stranger_of(stranger.claimed_class));
  if (profile.host().empty()) http::append_field(fields, "Host", default_host);
  const auto request = request_for_key(route, key, std::move(fields));
  return request ? http::head_for_origin(*request, "GET", request->fields, stranger, {}) : std::string();
}

}  // namespace bloomgate::gateway
