#include "app/config/upstream_config.hpp"

#include <algorithm>

#include "http/parser.hpp"

namespace bloomgate::app {
namespace {

// It goes into a request line as it is.
std::string path_of(const Field& field, std::string_view forbidden, std::string_view example) {
  std::string path = field.text();
  const auto is_plain = [&](char c) { return c > ' ' && c < 0x7f && forbidden.find(c) == std::string_view::npos; };
  if (field && !(path.starts_with('/') && std::ranges::all_of(path, is_plain))) {
    field.refuse(std::string("must be a path as it is sent, such as ").append(example));
  }
  return path;
}

void read_upstream(const Field& field, const net::Endpoint& listen, http::OriginOptions& options) {
  for (const Field& url : (field.is_object() ? field["url"] : field).items()) {
    const http::Origin& origin = options.origins.emplace_back(url.parse_with(http::Origin::parse));
    if (origin.endpoint == listen) url.refuse("is where bloomgate itself listens");
  }
  field["host"].read(options.host);
  if (!http::is_valid_host(options.host)) field["host"].refuse("must be a host, such as shop.internal or shop:8080");
  options.health_path = path_of(field["health_path"], "#", "/healthz");
}

}  // namespace

void read_upstreams(const Field& top, const net::Endpoint& listen, http::OriginOptions& options) {
  const http::OriginOptions defaults = options;
  read_upstream(top["upstream"], listen, options);
  for (const std::string& name : top["upstreams"].names()) {
    if (!top["upstream"]) top["upstream"].refuse(R"(is required, for the paths that no prefix in "upstreams" takes)");
    const Field field = top["upstreams"][name];
    if (name.empty()) top["upstreams"].refuse("an upstream's name must not be empty");
    http::OriginOptions named = defaults;
    named.name = name;
    named.prefix = path_of(field["prefix"], "?#*{}", "/search/");
    if (std::ranges::count(options.named, named.prefix, &http::OriginOptions::prefix) > 0) {
      field["prefix"].refuse("is also another upstream's");
    }
    read_upstream(field, listen, named);
    field["concurrency"].read(named.max_concurrent);
    field["queue"].read(named.max_queued);
    field["stall_ms"].read_milliseconds(named.stall_timeout);
    options.named.push_back(std::move(named));
  }
  if (top["upstream_tls"] && !http::uses_tls(options))
    top["upstream_tls"].refuse("is used only with an https:// upstream");
}

}  // namespace bloomgate::app
