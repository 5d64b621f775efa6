#pragma once

#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "redis/reply.hpp"

struct redisReader;

namespace bloomgate::redis {

void append_command(std::string& output, std::span<const std::string_view> command);
std::string encode(std::initializer_list<std::string_view> command);

// Turns one connection's bytes into replies.
class Reader {
 public:
  enum class Result { reply, incomplete, malformed };

  Reader();
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;

  // Takes what it needs from the front of `input`. After `malformed` the reader is of no more use.
  Result next(std::string_view& input, Reply& reply);

 private:
  std::unique_ptr<redisReader, void (*)(redisReader*)> reader_;
  Reply partial_;
  std::size_t partial_bytes_ = 0;
};

// The cluster's hash slots. Only the part of a key within braces counts, if there is one.
constexpr std::size_t kSlots = 16'384;
std::size_t slot_of(std::string_view key);

}  // namespace bloomgate::redis
