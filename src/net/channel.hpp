#pragma once

#include <list>
#include <span>
#include <string>

#include "net/readiness.hpp"
#include "net/stream.hpp"

namespace bloomgate::net {

// What is behind a Stream: a non-blocking socket and its buffers. TLS overrides how bytes are moved.
class Channel : public Readiness::Watcher {
 public:
  // Takes over the descriptor. Call watch() next.
  Channel(Readiness& readiness, int descriptor) : Watcher(readiness, descriptor) {}

 protected:
  struct Transfer {
    enum class End { none, clean, broken };
    std::size_t size = 0;  // zero, and no end: it has to wait
    End end = End::none;
  };

  virtual Transfer receive(std::span<char> space) { return receive_raw(space); }
  virtual Transfer send(std::string_view head, std::string_view body) { return send_raw(head, body); }
  virtual void send_end();
  virtual bool may_have_input() const { return is_readable_; }
  void on_ready() override;

  Transfer receive_raw(std::span<char> space);
  Transfer send_raw(std::string_view head, std::string_view body);

 private:
  friend class Stream;

  struct Chunk {
    std::string copy;
    std::shared_ptr<const void> owner;
    std::string_view borrowed;
    std::size_t sent = 0;

    std::string_view rest() const { return (owner ? borrowed : std::string_view(copy)).substr(sent); }
  };

  void make_room();
  void resize_input(std::size_t size);
  void take_input();
  void enqueue(std::string_view bytes, std::shared_ptr<const void> owner);
  void send_queued();

  Stream::Handler* handler_ = nullptr;

  std::unique_ptr<char[]> input_;
  std::size_t capacity_ = 0;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  bool wants_input_ = false;
  bool filled_input_ = false;  // by the last read, so more is probably waiting

  bool output_ended_ = false;
  bool write_failed_ = false;
  std::size_t unsent_ = 0;
  std::list<Chunk> output_;
};

}  // namespace bloomgate::net
