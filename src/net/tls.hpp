#pragma once

#include <memory>
#include <string>

struct ssl_ctx_st;

namespace bloomgate::net {

using Tls = std::shared_ptr<ssl_ctx_st>;  // null: plain TCP

struct TlsIdentity {
  std::string certificate_file;  // PEM, with its chain
  std::string key_file;
};

struct TlsTrust {
  std::string ca_file;  // empty: the system's authorities
  bool verify = true;

  bool operator==(const TlsTrust&) const = default;
};

// Both read their files now, and throw SetupError naming the one at fault.
Tls make_server_tls(const TlsIdentity& identity);
Tls make_client_tls(const TlsTrust& trust);

}  // namespace bloomgate::net
