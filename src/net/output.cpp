#include "net/output.hpp"

#include <utility>

namespace bloomgate::net {
namespace {

constexpr std::size_t kMaxSpares = 512;
constexpr std::size_t kMaxSpareBytes = 16 * 1024;

}  // namespace

Output::Chunk& Output::add_chunk() {
  if (spares_.empty()) return chunks_.emplace_back();
  chunks_.splice(chunks_.end(), spares_, spares_.begin());
  return chunks_.back();
}

void Output::append(std::string_view bytes, Owner owner) {
  if (bytes.empty()) return;
  size_ += bytes.size();
  if (owner) {
    chunks_.push_back({.owner = std::move(owner), .borrowed = bytes});
    return;
  }
  // A chunk that is partly sent must not grow, or what has been sent of it would never be freed.
  const bool can_grow = !chunks_.empty() && !chunks_.back().owner && chunks_.back().sent == 0;
  (can_grow ? chunks_.back() : add_chunk()).copy.append(bytes);
}

void Output::consume(std::size_t size) {
  Chunk& chunk = chunks_.front();
  size_ -= size;
  chunk.sent += size;
  if (!chunk.rest().empty()) return;
  if (chunk.owner || chunk.copy.capacity() > kMaxSpareBytes || spares_.size() >= kMaxSpares) return chunks_.pop_front();
  chunk.copy.clear();
  chunk.sent = 0;
  spares_.splice(spares_.begin(), chunks_, chunks_.begin());
}

void Output::clear() {
  chunks_.clear();
  size_ = 0;
}

}  // namespace bloomgate::net
