// Input: an entry as Redis holds it, less its checksum, which is added so that damage gets past it.

#include "base/hash.hpp"
#include "cache/codec.hpp"
#include "cache/send.hpp"
#include "http/unattended_exchange.hpp"
#include "require.hpp"

using namespace bloomgate;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  constexpr WallTime kNow{1'700'000'000s};
  static const http::Request request =
      http::parse_request("GET / HTTP/1.1\r\nHost: a\r\nRange: bytes=1-\r\nIf-None-Match: \"a\"\r\n\r\n").value();
  std::string bytes(fuzz::text_of(data, size));
  const std::uint64_t checksum = hash64(bytes);
  for (int shift = 0; shift < 64; shift += 8) bytes += static_cast<char>(checksum >> shift);
  fuzz::require(!cache::decode(bytes, 1).entry);
  const cache::EntryPtr entry = cache::decode(bytes, 0).entry;
  if (!entry) return 0;
  cache::is_fresh(*entry, kNow);
  cache::may_replace_error(*entry, {.stale_if_error = 1h}, kNow);
  cache::vary_matches(*entry, request);
  http::UnattendedExchange exchange(request, {});
  if (entry->kind == cache::Entry::Kind::response) cache::send(entry, exchange, "", kNow);
  return 0;
}
