#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.hpp"

namespace bloomgate::http {

struct Field {
  std::string_view name;
  std::string_view value;
};

// Header fields in the order received. Names are compared without regard to case.
struct Fields : std::vector<Field> {
  using vector::vector;

  std::optional<std::string_view> find(std::string_view name) const {
    for (const Field& field : *this) {
      if (iequals(field.name, name)) return field.value;
    }
    return std::nullopt;
  }

  bool has(std::string_view name) const { return find(name).has_value(); }

  // The values of all fields of this name, joined by commas.
  std::string joined(std::string_view name) const;

  // Whether the comma-separated fields of this name list `token`.
  bool lists(std::string_view name, std::string_view token) const;

  // Whether a field of this name, in this message, is for one connection only (RFC 9110 section 7.6.1).
  bool is_hop_by_hop(std::string_view name) const;
};

// The same question, for each field of one message in turn.
class HopByHop {
 public:
  explicit HopByHop(const Fields& fields);
  bool contains(std::string_view name) const;

 private:
  std::vector<std::string_view> named_;  // by Connection
};

// What requests and responses share. Every view points into `text`, so a copy stays valid.
struct Head {
  std::shared_ptr<std::string> text;
  Fields fields;
  bool is_http_1_0 = false;
  bool keep_alive = true;
  bool chunked = false;
  std::optional<std::uint64_t> content_length;
};

struct Request : Head {
  std::string_view method;
  std::string_view target;  // path and query, also when the client sent an absolute URL
  std::string_view host;    // as sent; empty if an HTTP/1.0 client sent none
  bool wants_upgrade = false;

  std::string_view path() const { return target.substr(0, target.find('?')); }
  std::string_view query() const { return target.substr(std::min(target.size(), path().size() + 1)); }
  bool has_body() const { return chunked || content_length.value_or(0) > 0; }
  bool is_head() const { return method == "HEAD"; }
  bool is_safe() const { return method == "GET" || is_head() || method == "OPTIONS" || method == "TRACE"; }
  bool is_idempotent() const { return is_safe() || method == "PUT" || method == "DELETE"; }
};

struct Response : Head {
  int status = 0;
  std::string_view reason;
};

// Parse a whole head, blank line included. Nothing if it is malformed.
std::optional<Request> parse_request(std::string_view head);
std::optional<Response> parse_response(std::string_view head);

// Whether a response of this status may have a body (RFC 9110 section 6.4.1).
constexpr bool status_has_body(int status) {
  return status >= 200 && status != 204 && status != 304;
}

// "HTTP/1.1 404 Not Found\r\n", with the standard reason unless one is given.
void append_status_line(std::string& head, int status, std::optional<std::string_view> reason = std::nullopt);

inline void append_field(std::string& head, std::string_view name, std::string_view value) {
  head.append(name).append(": ").append(value).append("\r\n");
}

}  // namespace bloomgate::http
