#include "http/http2/request_builder.hpp"

#include <utility>

namespace bloomgate::http {
namespace {

// The target goes into an HTTP/1.1 request line, which must not be read in two ways.
bool is_valid_target(const Request& request) {
  if (request.target == "*") return request.method == "OPTIONS";
  return request.target.starts_with('/') &&
         std::ranges::none_of(request.target, [](unsigned char c) { return c <= ' ' || c == 0x7f; });
}

}  // namespace

void RequestBuilder::begin(Request& request, std::size_t limit) {
  request_ = &request;
  limit_ = limit;
  size_ = 0;
  method_ = path_ = authority_ = {};
  names_two_hosts_ = false;
  fields_.clear();
  cookies_.clear();
  if (request.text.use_count() != 1) request.text = std::make_shared<std::string>();
  request.text->clear();
  request.fields.clear();
  request.method = request.target = request.host = {};
  request.content_length.reset();
  request.chunked = false;
}

RequestBuilder::Span RequestBuilder::keep(std::string_view text) {
  const Span span{static_cast<std::uint32_t>(request_->text->size()), static_cast<std::uint32_t>(text.size())};
  request_->text->append(text);
  return span;
}

void RequestBuilder::add(std::string_view name, std::string_view value) {
  size_ += name.size() + value.size() + std::string_view(": \r\n").size();
  if (is_too_large()) return;
  value = trim(value);
  if (name == ":method") {
    method_ = keep(value);
  } else if (name == ":path") {
    path_ = keep(value);
  } else if (name == ":authority" || name == "host") {
    names_two_hosts_ |= authority_.size > 0 && !iequals(view(authority_), value);
    authority_ = keep(value);
  } else if (name == "cookie") {
    cookies_.append(cookies_.empty() ? "" : "; ").append(value);  // RFC 9113 section 8.2.3
  } else if (!name.starts_with(':')) {
    if (name == "content-length") request_->content_length = parse_number<std::uint64_t>(value);
    const Span kept_name = keep(name);
    fields_.emplace_back(kept_name, keep(value));
  }
}

ParseError RequestBuilder::finish(bool has_more_frames) {
  Request& request = *request_;
  const Span cookies = cookies_.empty() ? Span{} : keep(std::exchange(cookies_, {}));
  request.method = view(method_);
  request.target = view(path_);
  request.host = view(authority_);
  if (is_too_large()) return ParseError::too_large;
  request.fields.emplace_back() = {"Host", request.host};
  for (const auto& [name, value] : fields_) request.fields.emplace_back() = {view(name), view(value)};
  if (cookies.size > 0) request.fields.push_back({"cookie", view(cookies)});

  request.chunked = has_more_frames && !request.content_length;
  // Some origins answer 411 to a write that states no length.
  if (!has_more_frames && !request.is_safe() && request.method != "DELETE") request.content_length = 0;
  const bool is_sound =
      !names_two_hosts_ && !request.host.empty() && is_valid_host(request.host) && is_valid_target(request);
  return is_sound ? ParseError::none : ParseError::malformed;
}

}  // namespace bloomgate::http
