#include "base/heap_trimmer.hpp"

#include <malloc.h>
#include <pthread.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>

#include "base/clock.hpp"

namespace bloomgate {
namespace {

constexpr int kMappedFromBytes = 1 << 20;  // a block this large is unmapped as soon as it is freed
constexpr int kKeptAtTopBytes = 2 << 20;
constexpr Duration kShortestRest = 2s;
constexpr Duration kLongestRest = 60s;
constexpr int kRestPerWork = 500;  // trimming locks each heap in turn, so a costly one is done less often

void trim_until(const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "heap-trimmer");
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any stopped;
  for (Duration rest = kShortestRest; !stopped.wait_for(lock, stop, rest, [&] { return stop.stop_requested(); });) {
    const Instant began = steady_now();
    malloc_trim(0);
    rest = std::clamp<Duration>((steady_now() - began) * kRestPerWork, kShortestRest, kLongestRest);
  }
}

}  // namespace

HeapTrimmer::HeapTrimmer() {
  mallopt(M_MMAP_THRESHOLD, kMappedFromBytes);
  mallopt(M_TRIM_THRESHOLD, kKeptAtTopBytes);
  thread_ = std::jthread(trim_until);
}

}  // namespace bloomgate
