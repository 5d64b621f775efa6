#include "net/stream.hpp"

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <utility>

#include "net/channel.hpp"

namespace bloomgate::net {
namespace {

constexpr std::size_t kSmallInput = 4 * 1024;
constexpr std::size_t kMediumInput = 16 * 1024;
constexpr std::size_t kLargeInput = 64 * 1024;

iovec vector_of(std::string_view bytes) {
  return {const_cast<char*>(bytes.data()), bytes.size()};
}

}  // namespace

Channel::Transfer Channel::receive_raw(std::span<char> space) {
  if (!is_readable_) return {};
  const ssize_t size = recv(descriptor(), space.data(), space.size(), 0);
  if (size == 0) return {0, Transfer::End::clean};
  if (size < 0 && errno != EAGAIN) return {0, Transfer::End::broken};
  // A short read has emptied the socket, though the end of the stream may still be waiting behind it.
  is_readable_ = size > 0 && (static_cast<std::size_t>(size) == space.size() || has_hung_up_);
  return {static_cast<std::size_t>(std::max<ssize_t>(size, 0))};
}

Channel::Transfer Channel::send_raw(std::string_view head, std::string_view body) {
  if (!is_writable_) return {};
  std::array parts{vector_of(head), vector_of(body)};
  const msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
  const ssize_t size = body.empty() ? ::send(descriptor(), head.data(), head.size(), MSG_NOSIGNAL)
                                    : sendmsg(descriptor(), &message, MSG_NOSIGNAL);
  if (size >= 0) return {static_cast<std::size_t>(size)};
  if (errno != EAGAIN) return {0, Transfer::End::broken};
  is_writable_ = false;
  return {};
}

void Channel::send_end() {
  shutdown(descriptor(), SHUT_WR);
}

// Either step may end in a handler that destroys the stream.
void Channel::on_ready() {
  if (handler_ != nullptr && !output_.empty()) send_queued();
  if (handler_ != nullptr && wants_input_) take_input();
}

void Channel::take_input() {
  const Transfer received = receive({&input_[end_], capacity_ - end_});
  if (received.size == 0 && received.end == Transfer::End::none) return;
  wants_input_ = false;
  end_ += received.size;
  filled_input_ = end_ == capacity_;
  received.size > 0 ? handler_->on_input() : handler_->on_input_end(received.end == Transfer::End::clean);
}

void Channel::send_queued() {
  while (!output_.empty()) {
    Chunk& chunk = output_.front();
    const Transfer sent = send(chunk.rest(), {});
    if (sent.end != Transfer::End::none) {
      write_failed_ = true;
      output_.clear();
      unsent_ = 0;
      return handler_->on_write_failed();
    }
    if (sent.size == 0) return;
    unsent_ -= sent.size;
    chunk.sent += sent.size;
    if (chunk.rest().empty()) output_.pop_front();
  }
  if (output_ended_) send_end();
  handler_->on_drained();
}

void Channel::enqueue(std::string_view bytes, std::shared_ptr<const void> owner) {
  if (bytes.empty()) return;
  unsent_ += bytes.size();
  if (owner) {
    output_.push_back({.owner = std::move(owner), .borrowed = bytes});
    return;
  }
  // A chunk that is partly sent must not grow, or what has been sent of it would never be freed.
  if (output_.empty() || output_.back().owner || output_.back().sent > 0) output_.emplace_back();
  output_.back().copy.append(bytes);
}

void Channel::resize_input(std::size_t size) {
  auto resized = std::make_unique_for_overwrite<char[]>(size);
  if (end_ > begin_) std::memcpy(resized.get(), &input_[begin_], end_ - begin_);
  input_ = std::move(resized);
  capacity_ = size;
  end_ -= std::exchange(begin_, 0);
}

void Channel::make_room() {
  if (begin_ == end_) begin_ = end_ = 0;
  if (capacity_ == 0) {
    resize_input(kSmallInput);
  } else if ((filled_input_ && capacity_ < kLargeInput) || end_ - begin_ == capacity_) {
    resize_input(capacity_ * 4);
  } else if (begin_ > 0) {
    std::memmove(input_.get(), &input_[begin_], end_ - begin_);
    end_ -= std::exchange(begin_, 0);
  }
}

Stream::Stream(std::shared_ptr<Channel> channel) : channel_(std::move(channel)) {}

Stream::~Stream() {
  channel_->handler_ = nullptr;
  channel_->close();
}

void Stream::set_handler(Handler& handler) {
  channel_->handler_ = &handler;
}

void Stream::read() {
  Channel& channel = *channel_;
  if (std::exchange(channel.wants_input_, true)) return;
  channel.make_room();
  if (channel.may_have_input()) channel.schedule();
}

std::string_view Stream::input() const {
  return {channel_->input_.get() + channel_->begin_, channel_->end_ - channel_->begin_};
}

void Stream::consume(std::size_t size) {
  channel_->begin_ += size;
}

void Stream::shrink_input() {
  Channel& channel = *channel_;
  if (channel.capacity_ <= kMediumInput || channel.begin_ != channel.end_) return;
  channel.resize_input(kSmallInput);
  channel.filled_input_ = false;
}

void Stream::write(std::string_view head, std::string_view body, std::shared_ptr<const void> owner) {
  Channel& channel = *channel_;
  const std::size_t size = head.size() + body.size();
  if (size == 0 || channel.write_failed_ || channel.output_ended_) return;
  // After an error the bytes are queued too, so that it shows again, from the loop.
  const bool was_idle = channel.output_.empty();
  const std::size_t sent = was_idle ? channel.send(head, body).size : 0;
  if (sent == size) return;
  const std::size_t sent_of_head = std::min(sent, head.size());
  channel.enqueue(head.substr(sent_of_head), nullptr);
  channel.enqueue(body.substr(sent - sent_of_head), std::move(owner));
  if (was_idle) channel.schedule();
}

std::size_t Stream::unsent() const {
  return channel_->unsent_;
}

void Stream::end_output() {
  if (!std::exchange(channel_->output_ended_, true) && channel_->output_.empty()) channel_->send_end();
}

void Stream::reset_on_close() {
  const linger at_once{1, 0};
  setsockopt(channel_->descriptor(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
}

}  // namespace bloomgate::net
