#include "net/tls.hpp"

#include <fmt/core.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

#include <cstring>

#include "base/error.hpp"

namespace bloomgate::net {
namespace {

Tls make_context(const SSL_METHOD* method) {
  Tls tls(SSL_CTX_new(method), SSL_CTX_free);
  if (!tls) throw std::bad_alloc();
  SSL_CTX_set_min_proto_version(tls.get(), TLS1_2_VERSION);
  SSL_CTX_set_options(tls.get(), SSL_OP_NO_RENEGOTIATION);
  SSL_CTX_set_mode(tls.get(),
                   SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER | SSL_MODE_RELEASE_BUFFERS);
  SSL_CTX_set_read_ahead(tls.get(), 1);
  return tls;
}

void require(int result, std::string_view field, const std::string& file) {
  const unsigned long code = ERR_peek_error();
  ERR_clear_error();
  if (result == 1) return;
  const char* const cause =
      ERR_SYSTEM_ERROR(code) ? std::strerror(ERR_GET_REASON(code)) : ERR_reason_error_string(code);
  throw SetupError(
      fmt::format("{}: cannot use {}: {}", field, file, cause != nullptr ? cause : "it is not in PEM form"));
}

// A client that offers none of these goes on without ALPN, and so with HTTP/1.1.
int choose_protocol(SSL* /*session*/, const unsigned char** chosen, unsigned char* size, const unsigned char* offered,
                    unsigned offered_size, void* /*unused*/) {
  static constexpr std::string_view kServed = "\2h2\10http/1.1";
  const int result = SSL_select_next_proto(const_cast<unsigned char**>(chosen), size,
                                           reinterpret_cast<const unsigned char*>(kServed.data()), kServed.size(),
                                           offered, offered_size);
  return result == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_NOACK;
}

}  // namespace

Tls make_server_tls(const TlsIdentity& identity) {
  Tls tls = make_context(TLS_server_method());
  // Without a callback, OpenSSL would ask the terminal for an encrypted key's passphrase.
  SSL_CTX_set_default_passwd_cb(tls.get(), [](char*, int, int, void*) { return 0; });
  SSL_CTX_set_alpn_select_cb(tls.get(), choose_protocol, nullptr);
  const auto& [certificate, key] = identity;
  require(SSL_CTX_use_certificate_chain_file(tls.get(), certificate.c_str()), "tls.certificate", certificate);
  require(SSL_CTX_use_PrivateKey_file(tls.get(), key.c_str(), SSL_FILETYPE_PEM), "tls.key", key);
  require(SSL_CTX_check_private_key(tls.get()), "tls.key", key);
  return tls;
}

Tls make_client_tls(const TlsTrust& trust) {
  Tls tls = make_context(TLS_client_method());
  SSL_CTX_set_verify(tls.get(), trust.verify ? SSL_VERIFY_PEER : SSL_VERIFY_NONE, nullptr);
  require(trust.ca_file.empty() ? SSL_CTX_set_default_verify_paths(tls.get())
                                : SSL_CTX_load_verify_file(tls.get(), trust.ca_file.c_str()),
          "ca_file", trust.ca_file);
  return tls;
}

}  // namespace bloomgate::net
