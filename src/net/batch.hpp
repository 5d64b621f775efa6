#pragma once

#include <sys/socket.h>

#include <memory>
#include <span>
#include <string_view>
#include <vector>

struct io_uring;

namespace bloomgate::net {

// Reads and writes on non-blocking sockets, made together. Entering the kernel once for all of them, through
// io_uring, saves about an eighth of a request's CPU. For one thread.
class Batch {
 public:
  Batch();
  ~Batch();

  // Call it on the thread that will run the batches. Without it, or where the kernel refuses, as in most containers,
  // each transfer is a system call. Returns whether io_uring is in use.
  bool open_ring();

  // Each is done by the next run(), which sets `result` to the number of bytes or to a negated errno.
  void receive(int socket, std::span<char> space, ssize_t& result) {
    transfers_.push_back({socket, false, MSG_DONTWAIT, space.data(), space.size(), &result});
  }
  // With `has_more`, the kernel may hold the bytes back for the next write.
  void send(int socket, std::string_view bytes, bool has_more, ssize_t& result) {
    const int flags = MSG_DONTWAIT | MSG_NOSIGNAL | (has_more ? MSG_MORE : 0);
    transfers_.push_back({socket, true, flags, const_cast<char*>(bytes.data()), bytes.size(), &result});
  }

  // Never waits for a socket.
  void run();

 private:
  struct Transfer {
    int socket;
    bool is_send;
    int flags;  // with MSG_DONTWAIT the ring, too, answers at once and keeps no transfer for later
    char* data;
    std::size_t size;
    ssize_t* result;
  };
  struct CloseRing {
    void operator()(io_uring* ring) const;
  };

  std::size_t run_on_ring(std::span<const Transfer> transfers);
  void abandon_ring(std::span<const Transfer> submitted);

  std::vector<Transfer> transfers_;
  std::unique_ptr<io_uring, CloseRing> ring_;
};

}  // namespace bloomgate::net
