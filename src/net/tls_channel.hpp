#pragma once

#include <openssl/ssl.h>

#include <functional>

#include "net/channel.hpp"
#include "net/tls.hpp"

namespace bloomgate::net {

class TlsChannel final : public Channel {
 public:
  // As a server, whose first read performs the handshake, unless shake_hands_with() is called.
  TlsChannel(Readiness& readiness, int descriptor, const Tls& tls);

  // Calls back once, from the loop, with an empty text or with why the handshake failed.
  void shake_hands_with(const std::string& host, std::function<void(const std::string& failure)> done);

 private:
  Transfer receive(std::span<char> space) override;
  Transfer send(std::string_view head, std::string_view body) override;
  void send_end() override;
  bool may_have_input() const override;
  void on_ready() override;

  Transfer::End end_after(int result);
  static const BIO_METHOD* socket_method();

  std::unique_ptr<SSL, void (*)(SSL*)> session_;
  std::function<void(const std::string&)> on_handshake_;
  Transfer::End end_ = Transfer::End::none;
  bool owes_close_notify_ = false;
};

}  // namespace bloomgate::net
