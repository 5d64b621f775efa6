#include "net/stream.hpp"

#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <cstring>
#include <utility>

#include "net/channel.hpp"

namespace bloomgate::net {
namespace {

constexpr std::size_t kSmallInput = 4 * 1024;
constexpr std::size_t kMediumInput = 16 * 1024;
constexpr std::size_t kLargeInput = 64 * 1024;
// A larger write is worth a system call of its own, which spares it a copy.
constexpr std::size_t kMaxBatchedBytes = 12 * 1024;

}  // namespace

void Channel::resize_input(std::size_t size) {
  auto resized = std::make_unique_for_overwrite<char[]>(size);
  if (end_ > begin_) std::memcpy(resized.get(), &input_[begin_], end_ - begin_);
  input_ = std::move(resized);
  capacity_ = size;
  end_ -= std::exchange(begin_, 0);
  if (size > kSmallInput) ask_for_trims();
}

// While a read is pending, the handler holds no view of the input.
bool Channel::trim() {
  if (capacity_ <= kSmallInput) return true;
  if (std::exchange(has_received_, false) || !wants_input_ || end_ - begin_ >= kSmallInput) return false;
  resize_input(kSmallInput);
  filled_input_ = false;
  return true;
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
  channel_->send_queued();
  channel_->output_.clear();
  channel_->close();
}

void Stream::set_handler(Handler& handler) {
  channel_->handler_ = &handler;
}

void Stream::read() {
  Channel& channel = *channel_;
  if (std::exchange(channel.wants_input_, true)) return;
  channel.make_room();
  channel.may_have_input() ? channel.schedule() : channel.watch();
}

std::string_view Stream::input() const {
  return {channel_->input_.get() + channel_->begin_, channel_->end_ - channel_->begin_};
}

void Stream::consume(std::size_t size) {
  channel_->begin_ += size;
}

void Stream::shrink_input() {
  Channel& channel = *channel_;
  if (channel.capacity_ <= kMediumInput || channel.begin_ != channel.end_ || channel.received_.size > 0) return;
  channel.resize_input(kSmallInput);
  channel.filled_input_ = false;
}

void Stream::write(std::string_view head, std::string_view body, Owner owner) {
  Channel& channel = *channel_;
  const std::size_t size = head.size() + body.size();
  if (size == 0 || channel.write_failed_ || channel.output_ended_) return;
  // After an error the bytes are queued too, so that it shows again, from the loop.
  const bool goes_at_once = size > kMaxBatchedBytes && channel.output_.empty() && !channel.is_for_sendfile(owner);
  const std::size_t sent = goes_at_once ? channel.send(head, body).size : 0;
  if (sent == size) return;
  const std::size_t sent_of_head = std::min(sent, head.size());
  channel.output_.append(head.substr(sent_of_head));
  channel.output_.append(body.substr(sent - sent_of_head), std::move(owner));
  channel.schedule_output();
}

std::size_t Stream::unsent() const {
  return channel_->output_.size();
}

bool Stream::is_held_by_kernel() const {
  int held = 0;
  return ioctl(channel_->descriptor(), SIOCOUTQNSD, &held) != 0 || held > 0;
}

void Stream::end_output() {
  if (!std::exchange(channel_->output_ended_, true) && channel_->output_.empty()) channel_->send_end();
}

void Stream::reset_on_close() {
  const linger at_once{1, 0};
  setsockopt(channel_->descriptor(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
}

}  // namespace bloomgate::net
