#include "http/origin_options.hpp"

#include <algorithm>
#include <boost/url/parse.hpp>

#include "base/error.hpp"

namespace bloomgate::http {

Origin Origin::parse(std::string_view url) {
  using boost::urls::scheme;
  const auto parsed = boost::urls::parse_uri(url);
  if (!parsed || (parsed->scheme_id() != scheme::http && parsed->scheme_id() != scheme::https) ||
      parsed->encoded_host().empty()) {
    throw SetupError("expected a URL such as http://127.0.0.1:3000");
  }
  if (parsed->has_userinfo()) throw SetupError("the URL must hold no user or password");
  if ((!parsed->path().empty() && parsed->path() != "/") || parsed->has_query() || parsed->has_fragment()) {
    throw SetupError("the URL must end after the host and port: requests keep their own path");
  }
  const bool secure = parsed->scheme_id() == scheme::https;
  return {net::Endpoint::of_url(parsed->host_address(), parsed->port(), secure ? 443 : 80), secure};
}

std::string Origin::authority() const {
  const std::string text = endpoint.to_string();
  return endpoint.port == (secure ? 443 : 80) ? text.substr(0, text.rfind(':')) : text;
}

net::Tls client_tls_for(const OriginOptions& options) {
  return std::ranges::any_of(options.origins, &Origin::secure) ? net::make_client_tls(options.trust) : nullptr;
}

}  // namespace bloomgate::http
