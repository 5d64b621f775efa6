// Input: a request's head, then a response's.

#include "cache/codec.hpp"
#include "cache/response.hpp"
#include "cache/send.hpp"
#include "http/unattended_exchange.hpp"
#include "require.hpp"

using namespace bloomgate;
using fuzz::require;

namespace {

class CheckedExchange final : public http::UnattendedExchange {
 public:
  using UnattendedExchange::UnattendedExchange;

  void reply(int status, http::HeadParts parts, std::string_view /*body*/, net::Owner /*owner*/) override {
    std::string head;
    for (const std::string_view part : parts) head += part;
    const auto sent = http::parse_response(head + "\r\n");
    require(sent && sent->status == status && !sent->content_length && !sent->fields.has("Set-Cookie"));
  }
};

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  constexpr WallTime kNow{1'700'000'000s};
  static const cache::Policy policy{.ignore_headers = {"*"}};
  const std::string_view text = fuzz::text_of(data, size);
  const auto request = http::parse_request(text);
  if (!request) return 0;
  cache::Key key;
  const cache::Inspection inspection = cache::inspect(*request, {"::1", false, true}, policy, "row", key);
  require(inspection.bypass != cache::Bypass::none || !request->fields.has("Authorization"));

  const auto response = http::parse_response(text.substr(request->text->size()));
  if (!response || response->status < 200) return 0;
  const cache::Fill fill{*request, *response, policy, {1, 1}, kNow - 1s, kNow};
  if (cache::refusal_to_store(fill) != cache::Refusal::none) return 0;
  const cache::EntryPtr entry = cache::make_entry(fill, "0123456789");
  require(cache::vary_matches(*entry, *request));
  require(cache::decode(cache::encode(*entry, 1, 2), 2).entry->head == entry->head);
  cache::is_fresh(*entry, kNow, inspection.directives);
  cache::may_replace_error(*entry, policy, kNow);
  cache::refresh(*entry, fill);
  CheckedExchange exchange(*request, {});
  cache::send(entry, exchange, "", kNow);
  return 0;
}
