#pragma once

#include <list>
#include <span>
#include <string>

#include "net/asio.hpp"

namespace bloomgate::net {

// A stream's buffers and events. Subclasses move the bytes; their pending operations keep this alive.
struct Stream::Impl : std::enable_shared_from_this<Stream::Impl> {
  Impl() = default;
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  virtual ~Impl() = default;

  virtual Socket& socket() = 0;
  // Each of these two ends in the matching call below.
  virtual void start_receive(std::span<char> space) = 0;
  virtual void start_send(std::string_view bytes) = 0;
  // Returns how much went out without waiting. An error shows again when the rest is sent.
  virtual std::size_t send_at_once(std::string_view head, std::string_view body) = 0;
  virtual void send_end() = 0;

  void on_received(const ErrorCode& error, std::size_t size);
  void on_sent(const ErrorCode& error, std::size_t size);

  void make_room();
  void resize_input(std::size_t size);
  void enqueue(std::string_view bytes, std::shared_ptr<const void> owner);
  void send_next();

  struct Chunk {
    std::string copy;
    std::shared_ptr<const void> owner;
    std::string_view borrowed;
    std::size_t sent = 0;

    std::string_view rest() const { return (owner ? borrowed : std::string_view(copy)).substr(sent); }
  };

  Handler* handler = nullptr;

  std::unique_ptr<char[]> input;
  std::size_t capacity = 0;
  std::size_t begin = 0;
  std::size_t end = 0;
  bool receiving = false;
  bool filled_input = false;  // by the last read, so more is probably waiting

  std::list<Chunk> output;
  std::size_t unsent = 0;
  bool sending = false;
  bool output_ended = false;
  bool write_failed = false;
};

}  // namespace bloomgate::net
