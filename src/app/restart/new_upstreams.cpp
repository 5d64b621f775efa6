#include "app/restart/new_upstreams.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "http/blocking_client.hpp"

namespace bloomgate::app {
namespace {

std::string why_silent(const http::OriginOptions& upstream, const net::TlsTrust& trust,
                       const std::set<std::string>& old_urls) {
  const auto is_old = [&](const http::Origin& origin) { return old_urls.contains(origin.url()); };
  if (std::ranges::any_of(upstream.origins, is_old)) return {};
  std::string why;
  for (const http::Origin& origin : upstream.origins) {
    const auto result = http::ask_backend(upstream, origin, trust);
    if (result.failure.empty()) return {};
    why = fmt::format("{}, which does not answer ({})", origin.url(), result.failure);
  }
  return why;
}

}  // namespace

std::set<std::string> backend_urls(const http::OriginOptions& upstream) {
  std::set<std::string> urls;
  for (const http::Origin& origin : upstream.origins) urls.insert(origin.url());
  for (const http::OriginOptions& named : upstream.named) urls.merge(backend_urls(named));
  return urls;
}

std::string silent_new_upstream(const http::OriginOptions& upstream, const std::set<std::string>& old_urls) {
  for (const http::OriginOptions& named : upstream.named) {
    if (std::string why = why_silent(named, upstream.trust, old_urls); !why.empty()) return why;
  }
  return why_silent(upstream, upstream.trust, old_urls);
}

}  // namespace bloomgate::app
