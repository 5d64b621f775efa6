#pragma once

#include <nghttp2/nghttp2.h>

#include <array>
#include <cstddef>

namespace bloomgate::http {

// nghttp2's allocator. It takes several small blocks for each request, and with a thousand in flight malloc's own cache
// of seven blocks a size is no help. For one thread.
class BlockCache {
 public:
  BlockCache() = default;
  ~BlockCache();
  BlockCache(const BlockCache&) = delete;
  BlockCache& operator=(const BlockCache&) = delete;

  nghttp2_mem functions();

 private:
  static constexpr std::size_t kStep = 32;
  static constexpr std::size_t kSizes = 48;
  static constexpr std::size_t kMaxKeptBytes = std::size_t{2} << 20;

  // It precedes the bytes that nghttp2 sees.
  struct alignas(std::max_align_t) Block {
    std::size_t steps;
    Block* next;  // while it is free
  };

  void* allocate(std::size_t size);
  void* resize(void* bytes, std::size_t size);
  void release(void* bytes);

  std::array<Block*, kSizes> free_{};
  std::size_t kept_bytes_ = 0;
};

}  // namespace bloomgate::http
