#include "net/address.hpp"

#include <arpa/inet.h>
#include <sys/un.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/text.hpp"

namespace bloomgate::net {
namespace {

constexpr std::array<unsigned char, 12> kMappedPrefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

}  // namespace

std::optional<Address> Address::parse(std::string_view text) {
  const std::string terminated(text);
  Address address;
  if (inet_pton(AF_INET6, terminated.c_str(), address.bytes.data()) == 1) return address;
  std::ranges::copy(kMappedPrefix, address.bytes.begin());
  if (inet_pton(AF_INET, terminated.c_str(), &address.bytes[kMappedPrefix.size()]) == 1) return address;
  return std::nullopt;
}

std::string Address::to_string() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(is_v4() ? AF_INET : AF_INET6, &bytes[is_v4() ? kMappedPrefix.size() : 0], text.data(), text.size());
  return text.data();
}

bool Address::is_v4() const {
  return std::equal(kMappedPrefix.begin(), kMappedPrefix.end(), bytes.begin());
}

bool Address::is_loopback() const {
  return is_v4() ? bytes[kMappedPrefix.size()] == 127 : std::ranges::equal(bytes, in6addr_loopback.s6_addr);
}

std::optional<Network> Network::parse(std::string_view text) {
  const std::size_t slash = text.find('/');
  const auto address = Address::parse(text.substr(0, slash));
  if (!address) return std::nullopt;
  if (slash == std::string_view::npos) return Network{*address};
  const int mapped_bits = text.find(':') == std::string_view::npos ? 96 : 0;
  const auto bits = parse_number<std::uint8_t>(text.substr(slash + 1));
  if (!bits || mapped_bits + *bits > 128) return std::nullopt;
  return Network{*address, mapped_bits + *bits};
}

bool Network::contains(const Address& other) const {
  const auto whole = static_cast<std::size_t>(prefix_bits / 8);
  const int spare = prefix_bits % 8;
  return std::equal(address.bytes.begin(), address.bytes.begin() + whole, other.bytes.begin()) &&
         (spare == 0 || ((address.bytes[whole] ^ other.bytes[whole]) >> (8 - spare)) == 0);
}

std::optional<Endpoint> Endpoint::parse(std::string_view text) {
  const std::size_t colon = text.rfind(':');
  if (colon == std::string_view::npos) return std::nullopt;
  const auto port = parse_number<std::uint16_t>(text.substr(colon + 1));
  std::string_view host = text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
    if (!Address::parse(host)) return std::nullopt;
  } else if (host.find_first_of(":/[]@ ") != std::string_view::npos) {
    return std::nullopt;
  }
  if (!port || host.empty()) return std::nullopt;
  return Endpoint{std::string(host), *port};
}

// The port comes as text because Boost.URL 1.81 wraps a large number around.
Endpoint Endpoint::of_url(std::string host, std::string_view port, std::uint16_t usual_port) {
  const auto number = port.empty() ? usual_port : parse_number<std::uint16_t>(port).value_or(0);
  if (host.empty()) throw SetupError("the host is missing");
  if (number == 0) throw SetupError("the port must be from 1 to 65535");
  return {std::move(host), number};
}

Endpoint Endpoint::of_unix_socket(std::string_view path) {
  if (!path.starts_with('/') || path.find('\0') != std::string_view::npos) {
    throw SetupError("expected an absolute path, as in unix:/run/shop.sock");
  }
  if (path.size() >= sizeof(sockaddr_un::sun_path)) throw SetupError("a socket's path may have 107 bytes at most");
  return {std::string(path)};
}

std::string Endpoint::to_string() const {
  if (is_unix_socket()) return "unix:" + host;
  return (host.find(':') == std::string::npos ? host : '[' + host + ']') + ':' + std::to_string(port);
}

}  // namespace bloomgate::net
