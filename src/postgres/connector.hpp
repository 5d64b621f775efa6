#pragma once

#include <libpq-fe.h>

#include <memory>
#include <string>

#include "base/clock.hpp"

namespace bloomgate::postgres {

struct CloseHandle {
  void operator()(PGconn* handle) const { PQfinish(handle); }
};
using Handle = std::unique_ptr<PGconn, CloseHandle>;

// Opens connections on a thread of their own, because name resolution cannot be interrupted. An attempt that
// outlasts one caller's deadline goes on for the next, so short deadlines do not rule out a slow handshake.
class Connector {
 public:
  explicit Connector(std::string connection_string);

  // Throws SetupError or Outage.
  Handle connect(Instant deadline);
  // From any thread: no call waits any more.
  void interrupt();

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
};

// One of libpq's messages as a single line.
std::string one_line(std::string_view message);

}  // namespace bloomgate::postgres
