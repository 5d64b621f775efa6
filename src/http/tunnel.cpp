#include "http/tunnel.hpp"

#include "http/framing.hpp"

namespace bloomgate::http {

Tunnel::Tunnel(net::Loop& loop, std::unique_ptr<net::Stream> client, std::unique_ptr<net::Stream> origin,
               Duration grace, std::function<void()> on_closed)
    : client_(*this, std::move(client)),
      origin_(*this, std::move(origin)),
      grace_(grace),
      timer_(loop, [this] { close(); }),
      on_closed_(std::move(on_closed)) {
  client_.stream->set_handler(client_);
  origin_.stream->set_handler(origin_);
  pump();
}

void Tunnel::Side::on_input_end(bool /*clean*/) {
  ended = true;
  tunnel.pump();
}

void Tunnel::pump() {
  for (const auto& [from, to] : {std::pair{&client_, &origin_}, std::pair{&origin_, &client_}}) {
    const std::string_view input = from->stream->input();
    to->stream->write(input);
    from->stream->consume(input.size());
    if (from->ended) {
      to->stream->end_output();
    } else if (to->stream->unsent() < kCongestedBytes) {
      from->stream->read();
    }
  }
  if (client_.ended && origin_.ended && client_.stream->unsent() + origin_.stream->unsent() == 0) return close();
  if (client_.ended || origin_.ended) timer_.expire_after(grace_);
}

void Tunnel::close() {
  timer_.cancel();
  client_.stream.reset();
  origin_.stream.reset();
  on_closed_();
}

}  // namespace bloomgate::http
