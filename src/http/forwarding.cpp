#include "http/forwarding.hpp"

#include "http/framing.hpp"

namespace bloomgate::http {

AddressClass class_of(const net::Address& address) {
  // RFC 1918, shared address space, link-local, and their IPv6 likes.
  static const auto networks = [] {
    std::vector<net::Network> parsed;
    for (const char* text : {"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "169.254.0.0/16",
                             "fc00::/7", "fe80::/10"}) {
      parsed.push_back(*net::Network::parse(text));
    }
    return parsed;
  }();
  if (address.is_loopback()) return AddressClass::loopback;
  return is_among(address, networks) ? AddressClass::private_network : AddressClass::global;
}

// The last is from a retired anycast range (RFC 7526). Python takes the ranges for documentation to be private.
std::string_view stranger_of(AddressClass address_class) {
  if (address_class == AddressClass::loopback) return "127.255.255.254";
  return address_class == AddressClass::private_network ? "10.255.255.254" : "192.88.99.254";
}

bool is_client_address_field(std::string_view name) {
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"x-real-ip", "x-client-ip", "true-client-ip", "cf-connecting-ip", "fastly-client-ip", "fly-client-ip",
       "x-azure-clientip", "x-envoy-external-address"});
  return std::ranges::any_of(kNames, [name](std::string_view listed) { return iequals(listed, name); });
}

std::optional<AddressClass> claimed_class_of(const Fields& fields) {
  const auto field = std::ranges::find_if(fields, is_client_address_field, &Field::name);
  const auto address = field == fields.end() ? std::nullopt : net::Address::parse(field->value);
  return address ? std::optional(class_of(*address)) : std::nullopt;
}

bool is_forwarding_field(std::string_view name) {
  if (name.size() < 9 || (to_lower(name[0]) != 'x' && to_lower(name[0]) != 'f')) return false;
  // CGI-style servers read '_' as '-'.
  std::string spelled = to_lower(name);
  std::ranges::replace(spelled, '_', '-');
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"forwarded", "x-forwarded-for", "x-forwarded-proto", "x-forwarded-host", "x-forwarded-port",
       "x-forwarded-prefix", "x-forwarded-scheme", "x-forwarded-ssl"});
  return std::ranges::find(kNames, spelled) != kNames.end();
}

std::string head_for_origin(const Request& request, std::string_view method, const Fields& fields, const Sender& sender,
                            std::string_view default_host) {
  constexpr std::size_t kRoomForAdded = 256;
  const std::string_view host = request.host.empty() ? default_host : request.host;
  std::string head;
  head.reserve(request.text->size() + kRoomForAdded);
  head.append(method).append(" ").append(request.target).append(" HTTP/1.1\r\nHost: ").append(host).append("\r\n");

  const HopByHop hop_by_hop(request.fields);
  std::string earlier_hops;
  bool has_proto = false;
  bool has_host = false;
  for (const auto& [name, value] : fields) {
    if (iequals(name, "Host") || iequals(name, "Content-Length") || hop_by_hop.contains(name)) continue;
    if (is_forwarding_field(name)) {
      if (!sender.trusted) continue;
      if (iequals(name, "X-Forwarded-For")) {
        earlier_hops.append(value).append(", ");
        continue;
      }
      has_proto |= iequals(name, "X-Forwarded-Proto");
      has_host |= iequals(name, "X-Forwarded-Host");
    }
    append_field(head, name, value);
  }
  head.append("X-Forwarded-For: ").append(earlier_hops).append(sender.address).append("\r\n");
  if (!has_proto) head += sender.secure ? "X-Forwarded-Proto: https\r\n" : "X-Forwarded-Proto: http\r\n";
  if (!has_host) append_field(head, "X-Forwarded-Host", host);

  if (request.wants_upgrade) {
    append_field(head, "Upgrade", request.fields.joined("Upgrade"));
    head += "Connection: Upgrade\r\n";
  }
  if (request.chunked) head += "Transfer-Encoding: chunked\r\n";
  if (request.content_length) append_content_length(head, *request.content_length);
  head += "\r\n";
  return head;
}

void append_head_for_client(std::string& head, const Response& response) {
  append_status_line(head, response.status, response.reason);
  const HopByHop hop_by_hop(response.fields);
  for (const auto& [name, value] : response.fields) {
    if (!iequals(name, "Content-Length") && !hop_by_hop.contains(name)) append_field(head, name, value);
  }
}

bool is_among(const net::Address& address, std::span<const net::Network> networks) {
  return std::ranges::any_of(networks, [&](const net::Network& network) { return network.contains(address); });
}

net::Address client_address(const Request& request, const Peer& peer, std::span<const net::Network> trusted_proxies) {
  net::Address client = peer.address;
  if (!is_among(client, trusted_proxies)) return client;
  const std::string list = request.fields.joined("X-Forwarded-For");
  for (std::string_view hops = list; !hops.empty() && is_among(client, trusted_proxies);) {
    const std::size_t comma = hops.rfind(',');
    const std::string_view hop = trim(hops.substr(comma + 1));
    const auto with_port = net::Endpoint::parse(hop);
    const auto address = net::Address::parse(with_port ? with_port->host : hop);
    if (!address) break;
    client = *address;
    hops = hops.substr(0, comma == std::string_view::npos ? 0 : comma);
  }
  return client;
}

}  // namespace bloomgate::http
