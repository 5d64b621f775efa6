#pragma once

#include <memory>
#include <string_view>

#include "base/memory_file.hpp"

namespace bloomgate::net {

class Channel;

// Keeps bytes valid and unchanged while they wait to be sent.
struct Owner {
  std::shared_ptr<const void> keeper;
  const MemoryFile* file = nullptr;  // if the bytes lie in one

  explicit operator bool() const { return keeper != nullptr; }
};

// A buffered TCP or TLS connection. Destroying it closes it, and no event follows; a handler may do so.
// Events come from the loop, never from inside a call to the stream.
class Stream {
 public:
  class Handler {
   public:
    // input() grew.
    virtual void on_input() = 0;
    // The peer will send no more. With `clean`, it said so properly and may still be reading.
    virtual void on_input_end(bool clean) = 0;
    // Some of what was unsent has been sent, but not all.
    virtual void on_partly_sent() {}
    // unsent() is zero again.
    virtual void on_drained() {}
    // What was written will not arrive. Later writes are dropped; input may still be read.
    virtual void on_write_failed() = 0;

   protected:
    ~Handler() = default;
  };

  explicit Stream(std::shared_ptr<Channel> channel);
  ~Stream();
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  void set_handler(Handler& handler);

  // Asks for one on_input() or on_input_end(); asking twice is harmless. Views of input() die here.
  // The buffer grows as needed: the caller bounds it by not reading.
  void read();
  std::string_view input() const;
  void consume(std::size_t size);
  // Gives back a large, empty buffer now. Otherwise that happens when a read has waited for a second or two.
  void shrink_input();

  // Small writes are sent together when the loop's turn ends, and count as unsent until then. `body` is not copied if
  // it has an `owner`. Sending from a file can raise SIGPIPE, which the process must ignore.
  void write(std::string_view head, std::string_view body = {}, Owner owner = {});
  std::size_t unsent() const;
  // Whether bytes that no longer count as unsent have yet to leave this machine. It costs a system call.
  bool is_held_by_kernel() const;

  // Tells the peer that nothing follows what has been written.
  void end_output();

  // Makes the close a reset, so that the peer cannot take a cut-off message for a whole one.
  void reset_on_close();

 private:
  std::shared_ptr<Channel> channel_;
};

}  // namespace bloomgate::net
