#pragma once

#include <list>
#include <string>
#include <string_view>

#include "net/stream.hpp"

namespace bloomgate::net {

// What has been written to a connection and is yet to be sent.
class Output {
 public:
  struct Chunk {
    std::string copy;
    Owner owner;
    std::string_view borrowed;
    std::size_t sent = 0;

    std::string_view rest() const { return (owner ? borrowed : std::string_view(copy)).substr(sent); }
  };
  // Shared by a loop's connections, so that a write allocates nothing and an idle connection holds no buffer.
  using Spares = std::list<Chunk>;

  explicit Output(Spares& spares) : spares_(spares) {}

  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  const Chunk& front() const { return chunks_.front(); }

  // Copies the bytes unless they have an owner.
  void append(std::string_view bytes, Owner owner = {});
  // At most the rest of the front chunk.
  void consume(std::size_t size);
  void clear();

 private:
  Chunk& add_chunk();

  Spares& spares_;
  std::list<Chunk> chunks_;
  std::size_t size_ = 0;
};

}  // namespace bloomgate::net
