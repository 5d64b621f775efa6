#pragma once

#include <span>

#include "http/exchange.hpp"

// What a request and a response look like after they have passed through the gateway.
namespace bloomgate::http {

// Origins trust some addresses more than others, with debug pages or allow-lists.
enum class AddressClass : char { loopback = 'l', private_network = 'n', global = 'g' };

AddressClass class_of(const net::Address& address);

// An address of that class which no origin is likely to know.
std::string_view stranger_of(AddressClass address_class);

// Whether the field is one by which a proxy names its client, other than X-Forwarded-For and Forwarded.
bool is_client_address_field(std::string_view name);

// That of the first such field, if there is one.
std::optional<AddressClass> claimed_class_of(const Fields& fields);

// Who sent a request, as far as the origin is told.
struct Sender {
  std::string_view address;
  bool secure = false;
  bool trusted = false;                                // a proxy whose X-Forwarded-* fields are believed
  AddressClass client_class = AddressClass::loopback;  // of the client behind any trusted proxies
  AddressClass claimed_class = client_class;  // by X-Real-IP or the like, which an origin may believe though we do not
};

// The head for the origin, with `fields` in place of the request's own. It keeps Host, drops what is hop-by-hop, and
// sets X-Forwarded-For, -Proto and -Host.
std::string head_for_origin(const Request& request, std::string_view method, const Fields& fields, const Sender& sender,
                            std::string_view default_host);

// The status line and end-to-end fields, without Content-Length.
void append_head_for_client(std::string& head, const Response& response);

// The peer, or if that is a trusted proxy, the nearest address in X-Forwarded-For that is not one.
net::Address client_address(const Request& request, const Peer& peer, std::span<const net::Network> trusted_proxies);

bool is_among(const net::Address& address, std::span<const net::Network> networks);

// Whether only a trusted proxy may send this field.
bool is_forwarding_field(std::string_view name);

}  // namespace bloomgate::http
