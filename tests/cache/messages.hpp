#pragma once

#include <string>

#include "cache/response.hpp"

// Messages for tests. Fields are written as one text, with "|" between them.
namespace bloomgate::cache {

// Sun, 06 Nov 1994 08:49:37 GMT
constexpr WallTime kThen{784'111'777s};
inline const Stamp kStamp{7, 100};

inline std::string head_of(const std::string& first_line, std::string_view fields) {
  std::string head = first_line + "\r\n";
  while (!fields.empty()) head.append(take_until(fields, '|')).append("\r\n");
  return head + "\r\n";
}

inline http::Request request_with(std::string_view fields = "", const std::string& line = "GET /p/1") {
  return http::parse_request(head_of(line + " HTTP/1.1\r\nHost: shop", fields)).value();
}

inline http::Response response_with(std::string_view fields = "", int status = 200) {
  return http::parse_response(head_of("HTTP/1.1 " + std::to_string(status) + " Fine", fields)).value();
}

inline const Policy& plain_policy() {
  static const Policy policy{.ignore_headers = {"*"}};
  return policy;
}

inline Key key_of(const http::Request& request, std::string_view resource = "r", const Policy& policy = plain_policy(),
                  const http::Sender& sender = {}) {
  Key key;
  inspect(request, sender, policy, resource, key);
  return key;
}

struct Sample {
  std::string response;
  std::string request;
  std::string body = "0123456789";
  int status = 200;
  Policy policy = plain_policy();
  Stamp stamp = kStamp;
  WallTime time = kThen;
  Duration delay = 0s;

  template <class Use>
  auto with_fill(Use use) const {
    return use(Fill{request_with(request), response_with(response, status), policy, stamp, time - delay, time});
  }

  EntryPtr entry() const {
    return with_fill([&](const Fill& fill) { return make_entry(fill, body); });
  }
  Refusal refusal() const { return with_fill(refusal_to_store); }
  Refreshed refreshing(const EntryPtr& old) const {
    return with_fill([&](const Fill& fill) { return refresh(*old, fill); });
  }
};

}  // namespace bloomgate::cache
