#include "cache/header_roles.hpp"

#include <strings.h>

#include <array>

#include "base/text.hpp"

namespace bloomgate::cache {
namespace {

// Exact names only: a prefix such as X-Forwarded- would also let X-Forwarded-User through.
constexpr auto kKnown = std::to_array<KnownHeader>({
    {"", Role::unknown},
    {"accept", Role::keyed},
    {"accept-charset", Role::keyed},
    {"accept-encoding", Role::keyed},
    {"accept-language", Role::keyed},
    {"content-type", Role::keyed},
    {"host", Role::keyed},
    {"origin", Role::keyed},
    {"save-data", Role::keyed},
    {"x-requested-with", Role::keyed},
    {"x-forwarded-port", Role::proxy_set},
    {"x-forwarded-prefix", Role::proxy_set},
    {"x-forwarded-scheme", Role::proxy_set},
    {"x-forwarded-ssl", Role::proxy_set},
    {"x-forwarded-server", Role::keyed},
    {"x-scheme", Role::keyed},
    {"cf-visitor", Role::keyed},
    {"cloudfront-forwarded-proto", Role::keyed},
    {"x-forwarded-host", Role::proxy_set},
    {"x-forwarded-proto", Role::proxy_set},
    {"forwarded", Role::forwarded},
    {"connection", Role::connection},
    {"cache-control", Role::directive},
    {"pragma", Role::directive},
    {"if-none-match", Role::conditional},
    {"if-modified-since", Role::conditional},
    {"if-range", Role::conditional},
    {"range", Role::conditional},
    {"if-match", Role::precondition},
    {"if-unmodified-since", Role::precondition},
    {"authorization", Role::authorization},
    {"proxy-authorization", Role::authorization},
    {"cookie", Role::cookie},
    {"user-agent", Role::harmless},
    {"referer", Role::harmless},
    {"from", Role::harmless},
    {"dnt", Role::harmless},
    {"priority", Role::harmless},
    {"purpose", Role::harmless},
    {"upgrade-insecure-requests", Role::harmless},
    {"content-length", Role::harmless},
    {"keep-alive", Role::harmless},
    {"proxy-connection", Role::harmless},
    {"te", Role::harmless},
    {"postman-token", Role::harmless},
    {"sec-ch-ua", Role::harmless},
    {"sec-ch-ua-mobile", Role::harmless},
    {"sec-ch-ua-platform", Role::harmless},
    {"sec-fetch-dest", Role::harmless},
    {"sec-fetch-mode", Role::harmless},
    {"sec-fetch-site", Role::harmless},
    {"sec-fetch-storage-access", Role::harmless},
    {"sec-fetch-user", Role::harmless},
    {"sec-gpc", Role::harmless},
    {"sec-purpose", Role::harmless},
    {"via", Role::harmless},
    {"cdn-loop", Role::harmless},
    {"x-forwarded-for", Role::harmless},
    {"x-real-ip", Role::harmless},
    {"cf-connecting-ip", Role::harmless},
    {"cf-ray", Role::harmless},
    {"x-amz-cf-id", Role::harmless},
    {"x-varnish", Role::harmless},
    {"x-envoy-attempt-count", Role::harmless},
    {"x-envoy-expected-rq-timeout-ms", Role::harmless},
    {"x-envoy-external-address", Role::harmless},
    {"traceparent", Role::harmless},
    {"tracestate", Role::harmless},
    {"b3", Role::harmless},
    {"x-b3-flags", Role::harmless},
    {"x-b3-parentspanid", Role::harmless},
    {"x-b3-sampled", Role::harmless},
    {"x-b3-spanid", Role::harmless},
    {"x-b3-traceid", Role::harmless},
    {"sentry-trace", Role::harmless},
    {"uber-trace-id", Role::harmless},
    {"x-amzn-trace-id", Role::harmless},
    {"x-cloud-trace-context", Role::harmless},
    {"x-correlation-id", Role::harmless},
    {"x-datadog-parent-id", Role::harmless},
    {"x-datadog-sampling-priority", Role::harmless},
    {"x-datadog-tags", Role::harmless},
    {"x-datadog-trace-id", Role::harmless},
    {"x-request-id", Role::harmless},
    {"x-request-start", Role::harmless},
});

constexpr std::size_t kBuckets = 512;

constexpr std::size_t bucket_of(std::string_view name) {
  const auto letter = [&](std::size_t i) { return static_cast<unsigned char>(to_lower(name[i])); };
  return (name.size() * 97 + letter(0) * 31 + letter(name.size() / 2) * 7 + letter(name.size() - 1)) % kBuckets;
}

// Positions in kKnown, by open addressing. Zero marks a free bucket.
constexpr auto kIndex = [] {
  std::array<std::uint8_t, kBuckets> index{};
  for (std::size_t i = 1; i < kKnown.size(); ++i) {
    std::size_t bucket = bucket_of(kKnown[i].name);
    while (index[bucket] != 0) bucket = (bucket + 1) % kBuckets;
    index[bucket] = static_cast<std::uint8_t>(i);
  }
  return index;
}();

}  // namespace

const KnownHeader& look_up_header(std::string_view name) {
  if (name.empty()) return kKnown[0];
  for (std::size_t bucket = bucket_of(name);; bucket = (bucket + 1) % kBuckets) {
    const KnownHeader& known = kKnown[kIndex[bucket]];
    if (known.role == Role::unknown) return known;
    // Faster than iequals() on a browser's long names, and no known name holds a NUL.
    if (name.size() == known.name.size() && strncasecmp(name.data(), known.name.data(), name.size()) == 0) return known;
  }
}

}  // namespace bloomgate::cache
