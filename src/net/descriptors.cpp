#include "net/descriptors.hpp"

#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>

#include "base/clock.hpp"

namespace bloomgate::net {
namespace {

constexpr rlim_t kReservedShare = 8;  // one in this many, for each use
constexpr rlim_t kMostEssential = 128;
constexpr rlim_t kMostForOrigins = 1024;

// Read again now and then, since prlimit can change it from outside.
rlim_t open_file_limit() {
  thread_local rlimit limit{};
  thread_local Instant read_after;
  if (const Instant now = coarse_now(); now >= read_after) {
    getrlimit(RLIMIT_NOFILE, &limit);
    read_after = now + 1s;
  }
  return limit.rlim_cur;
}

}  // namespace

bool is_reserved(int descriptor, DescriptorUse use) {
  if (use == DescriptorUse::essential) return false;
  const rlim_t limit = open_file_limit();
  const rlim_t share = limit / kReservedShare;
  const rlim_t for_origins = use == DescriptorUse::client ? std::min(share, kMostForOrigins) : 0;
  return static_cast<rlim_t>(descriptor) >= limit - std::min(share, kMostEssential) - for_origins;
}

bool has_free_descriptor(DescriptorUse use) {
  const int next = eventfd(0, EFD_CLOEXEC);
  if (next < 0) return false;
  close(next);
  return !is_reserved(next, use);
}

}  // namespace bloomgate::net
