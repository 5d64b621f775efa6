#include "cache/header_roles.hpp"

#include <strings.h>

#include <array>

#include "base/text.hpp"

namespace bloomgate::cache {
namespace {

// Exact names: a prefix such as X-Forwarded- would also let X-Forwarded-User through.
constexpr auto kKnown = std::to_array<KnownHeader>({
    {"", Role::unknown},
    {"accept", Role::negotiated},
    {"accept-charset", Role::keyed},
    {"accept-encoding", Role::negotiated},
    {"accept-language", Role::keyed},
    {"content-type", Role::keyed},
    {"host", Role::host},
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

    // What a proxy says of the URL, or of where the client is and what it runs on.
    {"x-forwarded-protocol", Role::keyed},
    {"x-original-host", Role::keyed},
    {"x-original-url", Role::keyed},
    {"x-original-uri", Role::keyed},
    {"x-url-scheme", Role::keyed},
    {"front-end-https", Role::keyed},
    {"fastly-ssl", Role::keyed},
    {"x-envoy-internal", Role::keyed},
    {"x-envoy-original-path", Role::keyed},
    {"x-envoy-original-url", Role::keyed},
    {"x-envoy-original-host", Role::keyed},
    {"x-envoy-original-method", Role::keyed},
    {"x-envoy-original-dst-host", Role::keyed},
    {"cf-ipcountry", Role::keyed},
    {"cf-ipcontinent", Role::keyed},
    {"cf-region", Role::keyed},
    {"cf-region-code", Role::keyed},
    {"cf-ipcity", Role::keyed},
    {"cf-iplatitude", Role::keyed},
    {"cf-iplongitude", Role::keyed},
    {"cf-metro-code", Role::keyed},
    {"cf-postal-code", Role::keyed},
    {"cf-timezone", Role::keyed},
    {"cf-device-type", Role::keyed},
    {"cloudfront-viewer-country", Role::keyed},
    {"cloudfront-viewer-country-name", Role::keyed},
    {"cloudfront-viewer-country-region", Role::keyed},
    {"cloudfront-viewer-country-region-name", Role::keyed},
    {"cloudfront-viewer-city", Role::keyed},
    {"cloudfront-viewer-postal-code", Role::keyed},
    {"cloudfront-viewer-latitude", Role::keyed},
    {"cloudfront-viewer-longitude", Role::keyed},
    {"cloudfront-viewer-metro-code", Role::keyed},
    {"cloudfront-viewer-time-zone", Role::keyed},
    {"cloudfront-is-desktop-viewer", Role::keyed},
    {"cloudfront-is-mobile-viewer", Role::keyed},
    {"cloudfront-is-tablet-viewer", Role::keyed},
    {"cloudfront-is-smarttv-viewer", Role::keyed},
    {"cloudfront-is-android-viewer", Role::keyed},
    {"cloudfront-is-ios-viewer", Role::keyed},
    {"x-appengine-country", Role::keyed},
    {"x-vercel-ip-country", Role::keyed},
    {"x-country-code", Role::keyed},
    {"x-akamai-edgescape", Role::keyed},

    // A client's certificate.
    {"x-forwarded-client-cert", Role::keyed},
    {"client-cert", Role::keyed},
    {"client-cert-chain", Role::keyed},
    {"ssl-client-cert", Role::keyed},
    {"ssl-client-subject-dn", Role::keyed},
    {"ssl-client-issuer-dn", Role::keyed},
    {"ssl-client-verify", Role::keyed},
    {"x-amzn-mtls-clientcert", Role::keyed},
    {"x-arr-clientcert", Role::keyed},
    {"x-forwarded-tls-client-cert", Role::keyed},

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
    {"sec-ch-ua-arch", Role::harmless},
    {"sec-ch-ua-bitness", Role::harmless},
    {"sec-ch-ua-full-version", Role::harmless},
    {"sec-ch-ua-full-version-list", Role::harmless},
    {"sec-ch-ua-model", Role::harmless},
    {"sec-ch-ua-platform-version", Role::harmless},
    {"upgrade", Role::harmless},
    {"http2-settings", Role::harmless},

    // CDNs, meshes and load balancers.
    {"via", Role::harmless},
    {"x-original-forwarded-for", Role::harmless},
    {"x-client-ip", Role::harmless},
    {"true-client-ip", Role::harmless},
    {"cf-connecting-ipv6", Role::harmless},
    {"cf-pseudo-ipv4", Role::harmless},
    {"cf-ew-via", Role::harmless},
    {"cf-worker", Role::harmless},
    {"cloudfront-viewer-address", Role::harmless},
    {"cloudfront-viewer-asn", Role::harmless},
    {"cloudfront-viewer-http-version", Role::harmless},
    {"cloudfront-viewer-tls", Role::harmless},
    {"fastly-client-ip", Role::harmless},
    {"fastly-ff", Role::harmless},
    {"x-timer", Role::harmless},
    {"akamai-origin-hop", Role::harmless},
    {"x-azure-clientip", Role::harmless},
    {"x-azure-socketip", Role::harmless},
    {"x-azure-ref", Role::harmless},
    {"x-azure-requestchain", Role::harmless},
    {"x-fd-healthprobe", Role::harmless},
    {"x-appgw-trace-id", Role::harmless},
    {"x-arr-log-id", Role::harmless},
    {"fly-client-ip", Role::harmless},
    {"fly-request-id", Role::harmless},
    {"fly-region", Role::harmless},
    {"x-vercel-id", Role::harmless},
    {"connect-time", Role::harmless},
    {"total-route-time", Role::harmless},
    {"x-queue-start", Role::harmless},
    {"cdn-loop", Role::harmless},
    {"x-forwarded-for", Role::harmless},
    {"x-real-ip", Role::harmless},
    {"cf-connecting-ip", Role::harmless},
    {"cf-ray", Role::harmless},
    {"x-amz-cf-id", Role::harmless},
    {"x-varnish", Role::harmless},

    // Tracing.
    {"baggage", Role::harmless},
    {"newrelic", Role::harmless},
    {"request-id", Role::harmless},
    {"request-context", Role::harmless},
    {"x-dynatrace", Role::harmless},
    {"x-ot-span-context", Role::harmless},
    {"grpc-trace-bin", Role::harmless},
    {"elastic-apm-traceparent", Role::harmless},
    {"sw8", Role::harmless},
    {"sw8-correlation", Role::harmless},
    {"x-datadog-origin", Role::harmless},
    {"x-instana-t", Role::harmless},
    {"x-instana-s", Role::harmless},
    {"x-instana-l", Role::harmless},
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

// All of Envoy's own that the table does not name, which are about retries, timeouts and the mesh.
constexpr KnownHeader kEnvoy{"x-envoy-", Role::harmless};

constexpr std::size_t kBuckets = 1024;
static_assert(kKnown.size() <= UINT8_MAX);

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
    if (known.role == Role::unknown) return istarts_with(name, kEnvoy.name) ? kEnvoy : known;
    // Faster than iequals() on a browser's long names, and no known name holds a NUL.
    if (name.size() == known.name.size() && strncasecmp(name.data(), known.name.data(), name.size()) == 0) return known;
  }
}

}  // namespace bloomgate::cache
