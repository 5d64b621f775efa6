#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace bloomgate::net {

// An IP address. IPv4 is held in its IPv6-mapped form.
struct Address {
  std::array<unsigned char, 16> bytes{};

  static std::optional<Address> parse(std::string_view text);
  std::string to_string() const;
  bool is_v4() const;
  bool is_loopback() const;
};

// "10.0.0.0/8", "fd00::/8" or a single address.
struct Network {
  Address address;
  int prefix_bits = 128;

  static std::optional<Network> parse(std::string_view text);
  bool contains(const Address& other) const;
};

struct Endpoint {
  std::string host;  // a name, or an address without brackets, or the path of a Unix socket
  std::uint16_t port = 0;

  // "host:port" or "[::1]:port".
  static std::optional<Endpoint> parse(std::string_view text);
  // From a URL's host and port, which may be empty. Throws SetupError.
  static Endpoint of_url(std::string host, std::string_view port, std::uint16_t usual_port);
  // Throws SetupError.
  static Endpoint of_unix_socket(std::string_view path);
  bool is_unix_socket() const { return host.starts_with('/'); }
  std::string to_string() const;
  bool operator==(const Endpoint&) const = default;
};

}  // namespace bloomgate::net
