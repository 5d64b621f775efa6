#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "http/forwarding.hpp"

namespace bloomgate::gateway {

// What an origin may tell clients without credentials apart by. The site is the scheme and host, what a trusted proxy
// says of those, and the class of the client's address. The variant adds Accept, Accept-Language and Origin.
class ClientProfile {
 public:
  // The reverse of variant(). Nothing if the text has another form.
  static std::optional<ClientProfile> from_variant(std::string_view text);

  void assign(const http::Request& request, const http::Sender& sender);

  std::string_view site() const { return std::string_view(text_).substr(0, site_size_); }
  std::string_view variant() const { return text_; }
  std::string_view host() const;

  // The same site, for a client that has no preferences.
  ClientProfile plain() const;

  // The fields that give a request this profile, each ending in CRLF, and a stranger to send them.
  std::string fields() const;
  http::Sender stranger() const;

 private:
  std::string text_;  // the classes and the scheme, then the values, each ending in a line feed
  std::size_t site_size_ = 0;
};

}  // namespace bloomgate::gateway
