#include "http/origin_options.hpp"

#include <algorithm>
#include <boost/url/parse.hpp>

#include "base/error.hpp"

namespace bloomgate::http {

Origin Origin::parse(std::string_view url) {
  if (url.starts_with("unix:")) return {net::Endpoint::of_unix_socket(url.substr(url.starts_with("unix:///") ? 7 : 5))};
  using boost::urls::scheme;
  const auto parsed = boost::urls::parse_uri(url);
  if (!parsed || (parsed->scheme_id() != scheme::http && parsed->scheme_id() != scheme::https) ||
      parsed->encoded_host().empty()) {
    throw SetupError("expected a URL such as http://127.0.0.1:3000 or unix:/run/shop.sock");
  }
  if (parsed->has_userinfo()) throw SetupError("the URL must hold no user or password");
  if ((!parsed->path().empty() && parsed->path() != "/") || parsed->has_query() || parsed->has_fragment()) {
    throw SetupError("the URL must end after the host and port: requests keep their own path");
  }
  const bool secure = parsed->scheme_id() == scheme::https;
  return {net::Endpoint::of_url(parsed->host_address(), parsed->port(), secure ? 443 : 80), secure};
}

std::string Origin::url() const {
  return endpoint.is_unix_socket() ? endpoint.to_string() : (secure ? "https://" : "http://") + authority();
}

std::string Origin::authority() const {
  if (endpoint.is_unix_socket()) return "localhost";
  const std::string text = endpoint.to_string();
  return endpoint.port == (secure ? 443 : 80) ? text.substr(0, text.rfind(':')) : text;
}

OriginOptions share_for_one_of(std::size_t threads, OriginOptions options) {
  const auto divide = [threads](OriginOptions& upstream) {
    upstream.max_concurrent = std::max<std::size_t>(1, upstream.max_concurrent / threads);
    upstream.max_queued = (upstream.max_queued + threads - 1) / threads;
  };
  divide(options);
  std::ranges::for_each(options.named, divide);
  return options;
}

std::string identity_of(const OriginOptions& options, std::string_view path_start) {
  std::string identity;
  const auto add = [&](const OriginOptions& upstream) {
    const bool may_answer = path_start.starts_with(upstream.prefix) || upstream.prefix.starts_with(path_start);
    if (!may_answer || upstream.origins.empty()) return;
    identity += upstream.prefix + ' ' + upstream.origins.front().url() + ' ' + upstream.host + '\n';
  };
  add(options);
  std::ranges::for_each(options.named, add);
  return identity;
}

bool uses_tls(const OriginOptions& options) {
  const auto is_secure = [](const OriginOptions& each) { return std::ranges::any_of(each.origins, &Origin::secure); };
  return is_secure(options) || std::ranges::any_of(options.named, is_secure);
}

net::Tls client_tls_for(const OriginOptions& options) {
  return uses_tls(options) ? net::make_client_tls(options.trust) : nullptr;
}

}  // namespace bloomgate::http
