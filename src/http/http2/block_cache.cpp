#include "http/http2/block_cache.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

namespace bloomgate::http {

BlockCache::~BlockCache() {
  for (Block* block : free_) {
    while (block != nullptr) std::free(std::exchange(block, block->next));
  }
}

void* BlockCache::allocate(std::size_t size) {
  const std::size_t steps = size / kStep + 1;
  if (steps < kSizes && free_[steps] != nullptr) {
    kept_bytes_ -= steps * kStep;
    return std::exchange(free_[steps], free_[steps]->next) + 1;
  }
  auto* const block = static_cast<Block*>(std::malloc(sizeof(Block) + steps * kStep));
  if (block == nullptr) return nullptr;
  block->steps = steps;
  return block + 1;
}

void* BlockCache::resize(void* bytes, std::size_t size) {
  void* const resized = allocate(size);
  if (resized == nullptr || bytes == nullptr) return resized;
  std::memcpy(resized, bytes, std::min(size, (static_cast<Block*>(bytes) - 1)->steps * kStep));
  release(bytes);
  return resized;
}

void BlockCache::release(void* bytes) {
  if (bytes == nullptr) return;
  Block* const block = static_cast<Block*>(bytes) - 1;
  if (block->steps >= kSizes || kept_bytes_ >= kMaxKeptBytes) return std::free(block);
  kept_bytes_ += block->steps * kStep;
  block->next = std::exchange(free_[block->steps], block);
}

nghttp2_mem BlockCache::functions() {
  return {
      .mem_user_data = this,
      .malloc = [](std::size_t size, void* self) { return static_cast<BlockCache*>(self)->allocate(size); },
      .free = [](void* bytes, void* self) { static_cast<BlockCache*>(self)->release(bytes); },
      .calloc =
          [](std::size_t count, std::size_t size, void* self) {
            void* const bytes = static_cast<BlockCache*>(self)->allocate(count * size);
            return bytes != nullptr ? std::memset(bytes, 0, count * size) : nullptr;
          },
      .realloc = [](void* bytes, std::size_t size,
                    void* self) { return static_cast<BlockCache*>(self)->resize(bytes, size); },
  };
}

}  // namespace bloomgate::http
