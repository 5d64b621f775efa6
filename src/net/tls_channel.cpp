#include "net/tls_channel.hpp"

#include <openssl/err.h>
#include <openssl/x509v3.h>

#include <utility>

#include "net/address.hpp"

namespace bloomgate::net {

// OpenSSL's own socket BIO would not know when a read is pointless.
const BIO_METHOD* TlsChannel::socket_method() {
  static const std::unique_ptr<BIO_METHOD, void (*)(BIO_METHOD*)> method = [] {
    static constexpr auto kReport = [](BIO* bio, Transfer transfer, int direction) {
      BIO_clear_retry_flags(bio);
      if (transfer.size > 0) return static_cast<int>(transfer.size);
      if (transfer.end == Transfer::End::none) BIO_set_flags(bio, BIO_FLAGS_SHOULD_RETRY | direction);
      return -1;
    };
    BIO_METHOD* made = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "channel");
    BIO_meth_set_read(made, [](BIO* bio, char* space, int size) {
      auto& channel = *static_cast<TlsChannel*>(BIO_get_data(bio));
      return kReport(bio, channel.receive_raw({space, static_cast<std::size_t>(size)}), BIO_FLAGS_READ);
    });
    BIO_meth_set_write(made, [](BIO* bio, const char* bytes, int size) {
      auto& channel = *static_cast<TlsChannel*>(BIO_get_data(bio));
      return kReport(bio, channel.send_raw({bytes, static_cast<std::size_t>(size)}, {}), BIO_FLAGS_WRITE);
    });
    BIO_meth_set_ctrl(made, [](BIO*, int command, long, void*) { return command == BIO_CTRL_FLUSH ? 1L : 0L; });
    return std::unique_ptr<BIO_METHOD, void (*)(BIO_METHOD*)>(made, BIO_meth_free);
  }();
  return method.get();
}

TlsChannel::TlsChannel(Readiness& readiness, int descriptor, const Tls& tls)
    : Channel(readiness, descriptor), session_(SSL_new(tls.get()), SSL_free) {
  is_plain_ = false;
  BIO* const bio = BIO_new(socket_method());
  if (!session_ || bio == nullptr) throw std::bad_alloc();
  BIO_set_data(bio, this);
  BIO_set_init(bio, 1);
  SSL_set_bio(session_.get(), bio, bio);
  SSL_set_accept_state(session_.get());
}

void TlsChannel::shake_hands_with(const std::string& host, std::function<void(const std::string&)> done) {
  SSL* const session = session_.get();
  SSL_set_connect_state(session);
  if (Address::parse(host)) {
    X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(session), host.c_str());
  } else {
    SSL_set_tlsext_host_name(session, host.c_str());
    SSL_set1_host(session, host.c_str());
  }
  on_handshake_ = std::move(done);
  watch();
  schedule();
}

void TlsChannel::on_ready() {
  if (owes_close_notify_) send_end();
  if (!on_handshake_) return Channel::on_ready();
  const int result = SSL_do_handshake(session_.get());
  const char* const reason = ERR_reason_error_string(ERR_peek_error());
  std::string failure;
  if (result != 1) {
    if (end_after(result) == Transfer::End::none) return;
    const long verdict = SSL_get_verify_result(session_.get());
    failure = verdict != X509_V_OK ? X509_verify_cert_error_string(verdict)
              : reason != nullptr  ? reason
                                   : "the server closed the connection";
  }
  std::exchange(on_handshake_, nullptr)(failure);
}

// The thread's error queue is left empty, as SSL_get_error() needs it for the next connection.
Channel::Transfer::End TlsChannel::end_after(int result) {
  const int error = SSL_get_error(session_.get(), result);
  if (error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE) return Transfer::End::none;
  ERR_clear_error();
  return error == SSL_ERROR_ZERO_RETURN ? Transfer::End::clean : Transfer::End::broken;
}

Channel::Transfer TlsChannel::receive(std::span<char> space) {
  std::size_t total = 0;
  while (end_ == Transfer::End::none) {
    std::size_t size = 0;
    if (SSL_read_ex(session_.get(), &space[total], space.size() - total, &size) != 1) end_ = end_after(0);
    total += size;
    if (size == 0 || total == space.size() || !may_have_input()) break;
  }
  return {total, total > 0 ? Transfer::End::none : end_};
}

Channel::Transfer TlsChannel::send(std::string_view head, std::string_view body) {
  std::size_t total = 0;
  for (std::string_view rest : {head, body}) {
    for (std::size_t size = 0; !rest.empty(); rest.remove_prefix(size), total += size) {
      if (SSL_write_ex(session_.get(), rest.data(), rest.size(), &size) == 1) continue;
      const Transfer::End end = end_after(0);
      return {total, total > 0 ? Transfer::End::none : end};
    }
  }
  return {total};
}

// If the socket is full, the close_notify follows when there is room.
void TlsChannel::send_end() {
  const int result = SSL_shutdown(session_.get());
  owes_close_notify_ = result < 0 && end_after(result) == Transfer::End::none && !is_writable_;
  if (!owes_close_notify_) Channel::send_end();
}

bool TlsChannel::may_have_input() const {
  return is_readable_ || end_ != Transfer::End::none || SSL_has_pending(session_.get()) == 1;
}

}  // namespace bloomgate::net
