#pragma once

#include <functional>

#include "net/loop.hpp"
#include "net/stream.hpp"

namespace bloomgate::http {

// Copies bytes both ways, with back-pressure. It may idle for ever; once one side has closed, the other has `grace`
// from the last byte to finish.
class Tunnel {
 public:
  Tunnel(net::Loop& loop, std::unique_ptr<net::Stream> client, std::unique_ptr<net::Stream> origin, Duration grace,
         std::function<void()> on_closed);

 private:
  struct Side final : net::Stream::Handler {
    Side(Tunnel& owner, std::unique_ptr<net::Stream> own) : tunnel(owner), stream(std::move(own)) {}

    void on_input() override { tunnel.pump(); }
    void on_input_end(bool clean) override;
    void on_drained() override { tunnel.pump(); }
    void on_write_failed() override { tunnel.close(); }

    Tunnel& tunnel;
    std::unique_ptr<net::Stream> stream;
    bool ended = false;
  };

  void pump();
  void close();

  Side client_;
  Side origin_;
  Duration grace_;
  net::Timer timer_;
  std::function<void()> on_closed_;
};

}  // namespace bloomgate::http
