#include "http/blocking_client.hpp"

#include "http/fetch.hpp"
#include "http/framing.hpp"
#include "http/relay.hpp"

namespace bloomgate::http {

BlockingResult send_and_wait(const OriginOptions& options, std::string_view method, std::string_view target,
                             const Fields& fields, std::string_view body) {
  constexpr std::size_t kMaxBody = std::size_t{64} << 20;
  OriginOptions quiet = options;
  const auto silence = [](OriginOptions& upstream) {
    upstream.log_failures = false;
    upstream.health_path.clear();
  };
  silence(quiet);
  std::ranges::for_each(quiet.named, silence);
  net::Loop loop;
  OriginPool pool(loop, quiet, client_tls_for(options));

  std::string head = std::string(method).append(" ").append(target).append(" HTTP/1.1\r\n");
  if (!fields.has("Host")) append_field(head, "Host", pool.default_host());
  for (const Field& field : fields) append_field(head, field.name, field.value);
  if (!body.empty() || method == "POST") append_content_length(head, body.size());

  Fetched fetched;
  Fetch fetch(pool, kMaxBody, [&](Fetched result) {
    fetched = std::move(result);
    loop.stop();
  });
  fetch.start(head.append("\r\n").append(body), {.is_head = method == "HEAD"});
  loop.run();

  if (fetched.rest) return {.failure = "the answer is too large"};
  if (fetched.failure == OriginFailure::unreachable && !fetch.call().connect_failure().empty()) {
    return {.failure = fetch.call().connect_failure()};
  }
  if (fetched.failure) return {.failure = std::string(describe(*fetched.failure).message)};
  return {.response = std::move(fetched.response), .body = std::move(fetched.body)};
}

BlockingResult ask_backend(const OriginOptions& upstream, const Origin& backend, const net::TlsTrust& trust) {
  const OriginOptions one{.origins = {backend}, .host = upstream.host, .trust = trust, .stall_timeout = 10s};
  return upstream.health_path.empty() ? send_and_wait(one, "HEAD", "/")
                                      : send_and_wait(one, "GET", upstream.health_path);
}

}  // namespace bloomgate::http
