#pragma once

#include <optional>
#include <span>

#include "net/readiness.hpp"
#include "net/stream.hpp"

namespace bloomgate::net {

// What is behind a Stream: a non-blocking socket and its buffers. TLS overrides how bytes are moved.
class Channel : public Readiness::Watcher {
 public:
  // Takes over the descriptor.
  Channel(Readiness& readiness, int descriptor) : Watcher(readiness, descriptor), output_(spare_chunks()) {}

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

  bool is_plain_ = true;  // the socket carries the stream's own bytes

 private:
  friend class Stream;

  void begin_input(Batch& batch) override;
  void end_input() override;
  void begin_output(Batch& batch) override;
  void end_output() override;
  void on_output() override;
  bool trim() override;

  // Both take a number of bytes or a negated errno.
  Transfer after_receiving(ssize_t result, std::size_t space);
  Transfer after_sending(ssize_t result);

  std::span<char> input_space() { return {input_.get() + end_, capacity_ - end_}; }
  void make_room();
  void resize_input(std::size_t size);
  bool is_for_sendfile(const Owner& owner) const { return is_plain_ && owner.file != nullptr; }
  Transfer send_front();
  bool send_queued();
  void note_sent(std::size_t size);

  bool wants_input_ = false;
  bool filled_input_ = false;  // by the last read, so more is probably waiting
  bool has_received_ = false;  // since the last trim()
  bool has_sent_ = false;      // in this turn
  bool output_ended_ = false;
  bool write_failed_ = false;
  Stream::Handler* handler_ = nullptr;
  std::optional<ssize_t> batched_;  // while a transfer is in the batch

  std::unique_ptr<char[]> input_;
  std::size_t capacity_ = 0;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
  Transfer received_;  // lies after `end_`, and the handler has yet to hear of it

  Output output_;
};

}  // namespace bloomgate::net
