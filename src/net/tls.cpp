#include "net/tls.hpp"

#include <fmt/core.h>

#include <boost/asio/ssl/context.hpp>
#include <boost/asio/ssl/stream.hpp>

#include "base/error.hpp"
#include "net/stream_impl.hpp"

namespace bloomgate::net {

namespace ssl = asio::ssl;

struct TlsContext {
  ssl::context context;

  explicit TlsContext(ssl::context::method method) : context(method) {
    SSL_CTX_set_min_proto_version(context.native_handle(), TLS1_2_VERSION);
    SSL_CTX_set_options(context.native_handle(), SSL_OP_NO_RENEGOTIATION);
  }
};

namespace {

class TlsStream final : public Stream::Impl {
 public:
  TlsStream(Socket socket, Tls tls) : tls_(std::move(tls)), stream_(std::move(socket), tls_->context) {}

  Socket& socket() override { return stream_.next_layer(); }

  void shake_hands(ssl::stream_base::handshake_type role, std::function<void(const ErrorCode&)> done) {
    stream_.async_handshake(role, std::move(done));
  }

  SSL* native() { return stream_.native_handle(); }

 private:
  void start_receive(std::span<char> space) override {
    stream_.async_read_some(
        asio::buffer(space.data(), space.size()),
        [self = shared_from_this()](const ErrorCode& error, std::size_t size) { self->on_received(error, size); });
  }

  void start_send(std::string_view bytes) override {
    stream_.async_write_some(
        asio::buffer(bytes),
        [self = shared_from_this()](const ErrorCode& error, std::size_t size) { self->on_sent(error, size); });
  }

  std::size_t send_at_once(std::string_view /*head*/, std::string_view /*body*/) override { return 0; }

  // Sends close_notify. While the peer's counts as received, OpenSSL does not wait for it, and reading can go on.
  void send_end() override {
    const int received = SSL_get_shutdown(native());
    SSL_set_shutdown(native(), received | SSL_RECEIVED_SHUTDOWN);
    stream_.async_shutdown([self = shared_from_this()](const ErrorCode& /*error*/) {
      ErrorCode ignored;
      self->socket().shutdown(Socket::shutdown_send, ignored);
    });
    SSL_set_shutdown(native(), received | SSL_SENT_SHUTDOWN);
  }

  Tls tls_;
  ssl::stream<Socket> stream_;
};

void require(const ErrorCode& error, std::string_view field, const std::string& file) {
  if (!error) return;
  const auto code = static_cast<unsigned long>(static_cast<unsigned>(error.value()));
  const std::string cause = ERR_SYSTEM_ERROR(code) ? std::strerror(ERR_GET_REASON(code)) : error.message();
  throw SetupError(fmt::format("{}: cannot use {}: {}", field, file, cause));
}

}  // namespace

Tls make_server_tls(const TlsIdentity& identity) {
  auto tls = std::make_shared<TlsContext>(ssl::context::tls_server);
  ErrorCode error;
  // Without a callback, OpenSSL would ask the terminal for an encrypted key's passphrase.
  tls->context.set_password_callback([](std::size_t, ssl::context::password_purpose) { return std::string(); });
  tls->context.use_certificate_chain_file(identity.certificate_file, error);
  require(error, "tls.certificate", identity.certificate_file);
  tls->context.use_private_key_file(identity.key_file, ssl::context::pem, error);
  require(error, "tls.key", identity.key_file);
  if (SSL_CTX_check_private_key(tls->context.native_handle()) != 1) {
    throw SetupError(fmt::format("tls.key: {} is not the key of {}", identity.key_file, identity.certificate_file));
  }
  return tls;
}

Tls make_client_tls(const TlsTrust& trust) {
  auto tls = std::make_shared<TlsContext>(ssl::context::tls_client);
  tls->context.set_verify_mode(trust.verify ? ssl::verify_peer : ssl::verify_none);
  if (trust.ca_file.empty()) {
    tls->context.set_default_verify_paths();
  } else {
    ErrorCode error;
    tls->context.load_verify_file(trust.ca_file, error);
    require(error, "ca_file", trust.ca_file);
  }
  return tls;
}

std::unique_ptr<Stream> make_tls_server_stream(Socket socket, const Tls& tls) {
  auto stream = std::make_shared<TlsStream>(std::move(socket), tls);
  SSL_set_accept_state(stream->native());  // the first read then performs the handshake
  return std::make_unique<Stream>(std::move(stream));
}

std::function<void()> start_tls_client(Socket socket, const Tls& tls, const std::string& host,
                                       std::function<void(std::unique_ptr<Stream>, const std::string&)> done) {
  auto stream = std::make_shared<TlsStream>(std::move(socket), tls);
  if (Address::parse(host)) {
    X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(stream->native()), host.c_str());
  } else {
    SSL_set_tlsext_host_name(stream->native(), host.c_str());
    SSL_set1_host(stream->native(), host.c_str());
  }
  stream->shake_hands(ssl::stream_base::client, [stream, done = std::move(done)](const ErrorCode& error) {
    if (!error) return done(std::make_unique<Stream>(stream), {});
    const long verdict = SSL_get_verify_result(stream->native());
    done(nullptr, "TLS: " + (verdict == X509_V_OK ? error.message() : X509_verify_cert_error_string(verdict)));
  });
  return [weak = std::weak_ptr(stream)] {
    ErrorCode ignored;
    if (const auto pending = weak.lock()) pending->socket().close(ignored);
  };
}

}  // namespace bloomgate::net
