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

// Whether it is so in every message.
bool is_always_hop_by_hop(std::string_view name);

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
  bool chunked = false;  // a body follows whose length is not stated
  std::optional<std::uint64_t> content_length;

  std::size_t storage_bytes() const { return (text ? text->capacity() : 0) + fields.capacity() * sizeof(Field); }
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
  bool is_read() const { return method == "GET" || is_head(); }
  bool is_safe() const { return is_read() || method == "OPTIONS" || method == "TRACE"; }
  bool is_idempotent() const { return is_safe() || method == "PUT" || method == "DELETE"; }
};

struct Response : Head {
  int status = 0;
  std::string_view reason;
};

// Parse a whole head, blank line included. Nothing if it is malformed.
std::optional<Request> parse_request(std::string_view head);
std::optional<Response> parse_response(std::string_view head);

// A request that no client sent. Each of `fields` ends in CRLF. Nothing if it is malformed.
std::optional<Request> make_request(std::string_view method, std::string_view target, std::string_view fields);

// Whether a response of this status may have a body (RFC 9110 section 6.4.1).
constexpr bool status_has_body(int status) {
  return status >= 200 && status != 204 && status != 304;
}

// Starts a head for any protocol, with the standard reason unless one is given. HTTP/2 has no reasons.
void append_status_line(std::string& head, int status, std::optional<std::string_view> reason = std::nullopt);

inline void append_field(std::string& head, std::string_view name, std::string_view value) {
  head.append(name).append(": ").append(value).append("\r\n");
}

// No field's name can hold a slash.
constexpr std::string_view without_status_line(std::string_view head) {
  if (head.starts_with("HTTP/")) take_until(head, '\n');
  return head;
}

// Calls `visit` with the name and value of each field that append_field() wrote.
template <class Visit>
void for_each_field_line(std::string_view lines, Visit visit) {
  while (!lines.empty()) {
    std::string_view line = take_until(lines, '\n');
    if (line.ends_with('\r')) line.remove_suffix(1);
    const std::string_view name = take_until(line, ':');
    visit(name, trim(line));
  }
}

}  // namespace bloomgate::http
