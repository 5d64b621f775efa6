#pragma once

// What this folder's sources share. No other folder includes it.

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <list>
#include <utility>

#include "net/address.hpp"
#include "net/loop.hpp"
#include "net/stream.hpp"
#include "net/tls.hpp"

namespace bloomgate::net {

namespace asio = boost::asio;
using ErrorCode = boost::system::error_code;
using Tcp = asio::ip::tcp;

// A concrete executor type spares every operation a type-erased copy.
using Executor = asio::io_context::executor_type;
using Socket = asio::basic_stream_socket<Tcp, Executor>;
using SteadyTimer =
    asio::basic_waitable_timer<std::chrono::steady_clock, asio::wait_traits<std::chrono::steady_clock>, Executor>;

struct Loop::Impl {
  // Only post() crosses threads, so sockets need no locks.
  asio::io_context context{BOOST_ASIO_CONCURRENCY_HINT_UNSAFE_IO};
  std::list<asio::signal_set> signal_sets;
};

inline Executor executor_of(Loop& loop) {
  return loop.impl().context.get_executor();
}

// The socket must be non-blocking.
std::unique_ptr<Stream> make_plain_stream(Socket socket);
std::unique_ptr<Stream> make_tls_server_stream(Socket socket, const Tls& tls);

// Calls back with the stream or with a failure. The returned function gives the handshake up.
std::function<void()> start_tls_client(Socket socket, const Tls& tls, const std::string& host,
                                       std::function<void(std::unique_ptr<Stream>, const std::string&)> done);

}  // namespace bloomgate::net
