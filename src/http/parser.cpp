#include "http/parser.hpp"

#include <boost/beast/http/basic_parser.hpp>
#include <boost/beast/http/status.hpp>
#include <cstring>

namespace bloomgate::http {
namespace {

namespace beast = boost::beast;
using BeastField = beast::http::field;

constexpr std::size_t kMaxChunkFraming = 64 * 1024;  // a chunk's size line, or all the trailers
constexpr std::size_t kMaxConnectionBytes = 512;

// Where the blank line ends, or zero. One that ends in a bare LF counts too, so that it is refused at once.
std::size_t find_end_of_head(std::string_view input, std::size_t from) {
  for (std::size_t at = input.find('\n', from); at != std::string_view::npos; at = input.find('\n', at + 1)) {
    const std::string_view next = input.substr(at + 1, 2);
    if (next == "\r\n") return at + 3;
    if (next.starts_with('\n')) return at + 2;
  }
  return 0;
}

bool has_bare_line_feed(std::string_view text) {
  return text.starts_with('\n') ||
         std::ranges::adjacent_find(text, [](char a, char b) { return b == '\n' && a != '\r'; }) != text.end();
}

// RFC 9112 section 3.2.
bool settle_target(Request& request) {
  if (request.target.starts_with('/')) return true;
  if (request.target == "*") return request.method == "OPTIONS";
  for (const std::string_view scheme : {"http://", "https://"}) {
    if (!istarts_with(request.target, scheme)) continue;
    const std::string_view rest = request.target.substr(scheme.size());
    request.host = rest.substr(0, rest.find_first_of("/?"));
    request.target = rest.substr(request.host.size());
    if (!request.target.starts_with('/')) {
      // The host moves back over the scheme's last slash, to leave room for the path's.
      char* const start = request.text->data() + (rest.data() - request.text->data()) - 1;
      std::rotate(start, start + 1, start + 1 + request.host.size());
      request.host = {start, request.host.size()};
      request.target = {start + request.host.size(), request.target.size() + 1};
    }
    return !request.host.empty();
  }
  return false;
}

// Mends what clients accept from a server and Beast does not: bare line feeds, no space after the status, and spaces
// before a colon (RFC 9112 sections 2.2, 4 and 5.1).
std::string tidy_response_head(std::string_view head) {
  constexpr std::size_t kStatusEnd = std::string_view("HTTP/1.1 200").size();
  std::string tidy;
  while (!head.empty()) {
    std::string_view line = take_until(head, '\n');
    if (line.ends_with('\r')) line.remove_suffix(1);
    const std::size_t colon = line.find(':');
    if (tidy.empty()) {
      tidy.append(line).append(line.size() == kStatusEnd ? " " : "");
    } else if (colon != std::string_view::npos && !line.starts_with(' ') && !line.starts_with('\t')) {
      tidy.append(trim(line.substr(0, colon))).append(line.substr(colon));
    } else {
      tidy += line;
    }
    tidy += "\r\n";
  }
  return tidy;
}

template <class Message>
class BeastParser final : public beast::http::basic_parser<std::is_same_v<Message, Request>> {
 public:
  static constexpr bool kIsRequest = std::is_same_v<Message, Request>;

  BeastParser(Message& message, std::string& trailers) : message_(message), trailers_(trailers) {
    this->header_limit(std::numeric_limits<std::uint32_t>::max());
    this->body_limit(boost::none);
  }

  ParseError read_head() {
    beast::error_code error;
    const std::size_t consumed = this->put(boost::asio::buffer(*message_.text), error);
    head_read_ = true;
    if (error == beast::http::error::bad_version && names_other_version()) return ParseError::unsupported_version;
    if (error || consumed != message_.text->size()) return ParseError::malformed;
    message_.keep_alive = this->keep_alive();
    message_.chunked = this->chunked();
    const auto length = this->content_length();
    message_.content_length = length ? std::optional(*length) : std::nullopt;
    if (has_coding_) {
      // RFC 9112 section 6.1. Beast lets some of these through.
      if (length || message_.is_http_1_0 || !message_.chunked) return ParseError::malformed;
      if (!iequals(message_.fields.joined("Transfer-Encoding"), "chunked")) return ParseError::unsupported_coding;
    }
    if constexpr (kIsRequest) {
      if (message_.fields.size() > kMaxRequestFields || connection_bytes_ > kMaxConnectionBytes) {
        return ParseError::too_large;
      }
      if (hosts_ > 1 || (hosts_ == 0 && !message_.is_http_1_0)) return ParseError::malformed;
      if (!settle_target(message_) || !is_valid_host(message_.host)) return ParseError::malformed;
      // A switch to HTTP/2 would carry further requests past the gateway unseen.
      message_.wants_upgrade = this->upgrade() && message_.fields.has("Upgrade") && !message_.is_http_1_0 &&
                               !message_.fields.lists("Upgrade", "h2c");
    } else if (message_.status < 100) {
      return ParseError::malformed;
    }
    return ParseError::none;
  }

  Parsed read_body(std::string_view input) {
    part_ = {};
    beast::error_code error;
    const std::size_t consumed = this->put(boost::asio::buffer(input), error);
    if (error == beast::http::error::need_more) {
      const bool is_hopeless = input.size() > kMaxChunkFraming || has_bare_line_feed(input);
      return {consumed, is_hopeless ? ParseError::malformed : ParseError::none};
    }
    return {consumed, error ? ParseError::malformed : ParseError::none, part_};
  }

 private:
  using Text = beast::string_view;

  bool names_other_version() const {
    const std::string_view line = std::string_view(*message_.text).substr(0, message_.text->find('\r'));
    return line.ends_with(" HTTP/2.0") || line.ends_with(" HTTP/3.0");
  }

  void on_request_impl(beast::http::verb /*verb*/, Text method, Text target, int version,
                       beast::error_code& /*error*/) override {
    if constexpr (kIsRequest) {
      message_.method = method;
      message_.target = target;
      message_.host = {};
    }
    message_.is_http_1_0 = version == 10;
  }

  void on_response_impl(int status, Text reason, int version, beast::error_code& /*error*/) override {
    if constexpr (!kIsRequest) {
      message_.status = status;
      message_.reason = reason;
    }
    message_.is_http_1_0 = version == 10;
  }

  void on_field_impl(BeastField known, Text name, Text value, beast::error_code& error) override {
    if (head_read_) return append_field(trailers_, name, value);
    std::string& text = *message_.text;
    if (value.empty()) {
      value = "";
    } else if (std::less<>{}(value.data(), text.data()) || std::greater<>{}(value.data(), &text.back())) {
      // Beast unfolded a value of several lines (RFC 9112 section 5.2). That is shorter, so it fits where it stood.
      if (kIsRequest) error = beast::http::error::bad_obs_fold;
      char* const place = text.data() + (name.data() - text.data()) + name.size();
      value = {static_cast<char*>(std::memcpy(place, value.data(), value.size())), value.size()};
    }
    message_.fields.emplace_back() = {name, value};
    has_coding_ |= known == BeastField::transfer_encoding;
    if constexpr (kIsRequest) {
      if (known == BeastField::host && ++hosts_ == 1) message_.host = value;
      if (known == BeastField::connection) connection_bytes_ += value.size();
    }
  }

  std::size_t on_body_impl(Text body, beast::error_code& /*error*/) override {
    part_ = body;
    return body.size();
  }

  std::size_t on_chunk_body_impl(std::uint64_t /*remaining*/, Text body, beast::error_code& error) override {
    return on_body_impl(body, error);
  }

  void on_header_impl(beast::error_code& /*error*/) override {}
  void on_body_init_impl(const boost::optional<std::uint64_t>& /*length*/, beast::error_code& /*error*/) override {}
  void on_chunk_header_impl(std::uint64_t /*size*/, Text /*extensions*/, beast::error_code& /*error*/) override {}
  void on_finish_impl(beast::error_code& /*error*/) override {}

  Message& message_;
  std::string& trailers_;
  std::string_view part_;
  int hosts_ = 0;
  std::size_t connection_bytes_ = 0;
  bool has_coding_ = false;
  bool head_read_ = false;
};

template <class Message>
std::optional<Message> parse_whole_head(std::string_view head) {
  Message message;
  const Parsed parsed = Parser<Message>().parse_head(head, message, head.size());
  if (parsed.error != ParseError::none || parsed.consumed == 0) return std::nullopt;
  return message;
}

}  // namespace

bool is_valid_host(std::string_view host) {
  return std::ranges::all_of(host, [](char c) {
    return is_alphanumeric(c) || c == '.' || c == ':' ||
           std::string_view("-_[]~%!$&'()*+;=").find(c) != std::string_view::npos;
  });
}

std::pair<int, std::string_view> refusal_for(ParseError error) {
  if (error == ParseError::too_large) return {431, "the request's head is too large"};
  if (error == ParseError::unsupported_version)
    return {505, "HTTP/2 must start with its preface, and HTTP/3 is not served"};
  if (error == ParseError::unsupported_coding) return {501, "the only transfer coding served is chunked"};
  return {400, "malformed or ambiguous request"};
}

template <class Message>
class Parser<Message>::Impl {
 public:
  std::optional<BeastParser<Message>> current;
  std::string trailers;
  std::size_t searched = 0;  // so that a head sent byte by byte is not searched again each time
};

template <class Message>
Parser<Message>::Parser() : impl_(std::make_unique<Impl>()) {}

template <class Message>
Parser<Message>::~Parser() = default;

template <class Message>
Parsed Parser<Message>::parse_head(std::string_view input, Message& message, std::size_t limit,
                                   bool answers_head_request) {
  const std::size_t size = find_end_of_head(input.substr(0, limit), std::exchange(impl_->searched, 0));
  if (size == 0) {
    if (input.size() >= limit) return {0, ParseError::too_large};
    // Another protocol, such as TLS, never sends the blank line.
    if (!input.empty() && static_cast<unsigned char>(input.front()) < ' ') return {0, ParseError::malformed};
    impl_->searched = input.size() - std::min<std::size_t>(input.size(), 2);
    return {};
  }
  if (message.text.use_count() != 1) message.text = std::make_shared<std::string>();
  const auto read = [&](std::string_view head) {
    message.text->assign(head);
    message.fields.clear();
    impl_->trailers.clear();
    auto& parser = impl_->current.emplace(message, impl_->trailers);
    parser.skip(answers_head_request);
    return parser.read_head();
  };
  const ParseError error = read(input.substr(0, size));
  const bool may_mend = std::is_same_v<Message, Response> && error == ParseError::malformed;
  return {size, may_mend ? read(tidy_response_head(input.substr(0, size))) : error};
}

template <class Message>
Parsed Parser<Message>::parse_body(std::string_view input) {
  return input.empty() ? Parsed{} : impl_->current->read_body(input);
}

template <class Message>
bool Parser<Message>::is_done() const {
  return impl_->current->is_done();
}

template <class Message>
std::string_view Parser<Message>::trailers() const {
  return impl_->trailers;
}

template <class Message>
void Parser<Message>::shrink(Message& message) {
  constexpr std::size_t kKeptBytes = 4096;
  if (message.storage_bytes() + impl_->trailers.capacity() <= kKeptBytes) return;
  message = Message{};
  std::string().swap(impl_->trailers);
}

template class Parser<Request>;
template class Parser<Response>;

std::optional<Request> parse_request(std::string_view head) {
  return parse_whole_head<Request>(head);
}

std::optional<Request> make_request(std::string_view method, std::string_view target, std::string_view fields) {
  return parse_request(std::string(method).append(" ").append(target).append(" HTTP/1.1\r\n").append(fields) + "\r\n");
}

std::optional<Response> parse_response(std::string_view head) {
  return parse_whole_head<Response>(head);
}

void append_status_line(std::string& head, int status, std::optional<std::string_view> reason) {
  if (!reason) reason = beast::http::obsolete_reason(beast::http::int_to_status(static_cast<unsigned>(status)));
  head.append("HTTP/1.1 ").append(std::to_string(status)).append(" ").append(*reason).append("\r\n");
}

}  // namespace bloomgate::http
