#pragma once

// What this folder's sources share. No other folder includes it.

#include <atomic>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/posix/basic_stream_descriptor.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <condition_variable>
#include <list>
#include <mutex>
#include <utility>

#include "net/loop.hpp"
#include "net/readiness.hpp"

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
  Impl();
  void await_events();
  void trim_later();
  void pause();
  void end_pause();

  Readiness readiness;  // first, since the context's last handlers may still hold streams
  // Only post() crosses threads, so sockets need no locks.
  asio::io_context context{BOOST_ASIO_CONCURRENCY_HINT_UNSAFE_IO};
  asio::posix::basic_stream_descriptor<Executor> events;
  SteadyTimer trim_timer{context.get_executor()};
  std::list<asio::signal_set> signal_sets;

  std::atomic<bool> is_pausing{false};
  std::mutex pause_mutex;
  std::condition_variable pause_ended;
};

inline Executor executor_of(Loop& loop) {
  return loop.impl().context.get_executor();
}

}  // namespace bloomgate::net
