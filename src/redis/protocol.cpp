#include "redis/protocol.hpp"

#include <hiredis/read.h>

#include <array>
#include <boost/crc.hpp>
#include <charconv>
#include <utility>

namespace bloomgate::redis {
namespace {

// hiredis moves its unread bytes down after each reply, so a long pipeline is fed to it in slices.
constexpr std::size_t kSlice = 4096;
constexpr std::size_t kMaxReplyBytes = std::size_t{256} << 20;

void append_length(std::string& output, char mark, std::size_t length) {
  std::array<char, 24> line{mark};
  char* end = std::to_chars(line.data() + 1, line.data() + line.size() - 2, length).ptr;
  *end++ = '\r';
  *end++ = '\n';
  output.append(line.data(), static_cast<std::size_t>(end - line.data()));
}

Reply* add_reply(const redisReadTask* task, Reply::Type type) {
  Reply* reply = task->parent != nullptr ? &static_cast<Reply*>(task->parent->obj)->elements.emplace_back()
                                         : static_cast<Reply*>(task->privdata);
  reply->type = type;
  return reply;
}

// Builds Replies directly, which saves hiredis's own objects and a copy of each value.
redisReplyObjectFunctions make_builders() {
  redisReplyObjectFunctions builders{};
  builders.createString = [](const redisReadTask* task, char* text, std::size_t size) -> void* {
    Reply* reply = add_reply(task, task->type == REDIS_REPLY_ERROR ? Reply::Type::error : Reply::Type::text);
    reply->text.assign(text, size);
    return reply;
  };
  // The count's type differs between versions of hiredis.
  builders.createArray = [](const redisReadTask* task, auto count) -> void* {
    Reply* reply = add_reply(task, Reply::Type::array);
    reply->elements.reserve(std::min<std::size_t>(count, 16));
    return reply;
  };
  builders.createInteger = [](const redisReadTask* task, long long value) -> void* {
    Reply* reply = add_reply(task, Reply::Type::integer);
    reply->integer = value;
    return reply;
  };
  builders.createNil = [](const redisReadTask* task) -> void* { return add_reply(task, Reply::Type::nil); };
  builders.freeObject = [](void*) {};
  return builders;
}

redisReader* create_reader() {
  static redisReplyObjectFunctions builders = make_builders();
  redisReader* reader = redisReaderCreateWithFunctions(&builders);
  if (reader == nullptr) throw std::bad_alloc();
  return reader;
}

}  // namespace

// hiredis's formatter allocates for each command, where this appends to a buffer that is reused.
void append_command(std::string& output, std::span<const std::string_view> command) {
  append_length(output, '*', command.size());
  for (const std::string_view argument : command) {
    append_length(output, '$', argument.size());
    output.append(argument).append("\r\n");
  }
}

std::string encode(std::initializer_list<std::string_view> command) {
  std::string output;
  append_command(output, std::span(command.begin(), command.size()));
  return output;
}

Reader::Reader() : reader_(create_reader(), redisReaderFree) {
  reader_->privdata = &partial_;
}

Reader::Result Reader::next(std::string_view& input, Reply& reply) {
  for (;;) {
    void* complete = nullptr;
    if (redisReaderGetReply(reader_.get(), &complete) != REDIS_OK) return Result::malformed;
    if (complete != nullptr) {
      reply = std::exchange(partial_, {});
      partial_bytes_ = 0;
      return Result::reply;
    }
    if (input.empty()) return Result::incomplete;
    const std::string_view slice = input.substr(0, std::max(kSlice, partial_bytes_));
    partial_bytes_ += slice.size();
    if (partial_bytes_ > kMaxReplyBytes || redisReaderFeed(reader_.get(), slice.data(), slice.size()) != REDIS_OK) {
      return Result::malformed;
    }
    input.remove_prefix(slice.size());
  }
}

std::size_t slot_of(std::string_view key) {
  if (const auto open = key.find('{'); open != std::string_view::npos) {
    const auto close = key.find('}', open);
    if (close != std::string_view::npos && close > open + 1) key = key.substr(open + 1, close - open - 1);
  }
  boost::crc_optimal<16, 0x1021, 0, 0, false, false> crc;
  crc.process_bytes(key.data(), key.size());
  return crc.checksum() % kSlots;
}

}  // namespace bloomgate::redis
