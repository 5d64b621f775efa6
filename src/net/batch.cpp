#include "net/batch.hpp"

#include <liburing.h>

#include <algorithm>
#include <cerrno>

namespace bloomgate::net {
namespace {

constexpr unsigned kRingEntries = 256;
constexpr std::size_t kFewestOnRing = 3;  // fewer would save one system call at most
constexpr ssize_t kUnknown = -ECANCELED;

}  // namespace

Batch::Batch() = default;

Batch::~Batch() = default;

void Batch::CloseRing::operator()(io_uring* ring) const {
  io_uring_queue_exit(ring);
  delete ring;
}

bool Batch::open_ring() {
  constexpr unsigned kSetup = IORING_SETUP_SUBMIT_ALL | IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN;
  auto ring = std::make_unique<io_uring>();
  if (io_uring_queue_init(kRingEntries, ring.get(), kSetup) == 0) ring_.reset(ring.release());
  return ring_ != nullptr;
}

void Batch::run() {
  std::span<const Transfer> rest = transfers_;
  while (ring_ && rest.size() >= kFewestOnRing) {
    rest = rest.subspan(run_on_ring(rest.first(std::min<std::size_t>(rest.size(), kRingEntries))));
  }
  for (const auto& [socket, is_send, flags, data, size, result] : rest) {
    const ssize_t moved = is_send ? ::send(socket, data, size, flags) : recv(socket, data, size, flags);
    *result = moved < 0 ? -errno : moved;
  }
  transfers_.clear();
}

// Nobody can tell how much an unfinished transfer moved, so its connection cannot go on.
void Batch::abandon_ring(std::span<const Transfer> submitted) {
  for (const Transfer& transfer : submitted) {
    if (*transfer.result == kUnknown) shutdown(transfer.socket, SHUT_RDWR);
  }
  ring_.reset();
}

// Returns how many were done.
std::size_t Batch::run_on_ring(std::span<const Transfer> transfers) {
  for (const auto& [socket, is_send, flags, data, size, result] : transfers) {
    io_uring_sqe* const entry = io_uring_get_sqe(ring_.get());
    is_send ? io_uring_prep_send(entry, socket, data, size, flags)
            : io_uring_prep_recv(entry, socket, data, size, flags);
    io_uring_sqe_set_data(entry, result);
    *result = kUnknown;
  }
  const auto taken = static_cast<std::size_t>(std::max(0, io_uring_submit(ring_.get())));
  for (std::size_t done = 0; done < taken;) {
    io_uring_cqe* completion = nullptr;
    const int error = io_uring_wait_cqe(ring_.get(), &completion);
    if (error == -EINTR) continue;
    if (error != 0) {
      abandon_ring(transfers.first(taken));
      return taken;
    }
    *static_cast<ssize_t*>(io_uring_cqe_get_data(completion)) = completion->res;
    io_uring_cqe_seen(ring_.get(), completion);
    ++done;
  }
  // A kernel that is short of memory leaves entries in the ring, and they must never run.
  if (taken < transfers.size()) ring_.reset();
  return taken;
}

}  // namespace bloomgate::net
