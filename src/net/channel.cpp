#include "net/channel.hpp"

#include <sys/sendfile.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <utility>

namespace bloomgate::net {
namespace {

iovec vector_of(std::string_view bytes) {
  return {const_cast<char*>(bytes.data()), bytes.size()};
}

ssize_t or_errno(ssize_t result) {
  return result < 0 ? -errno : result;
}

}  // namespace

Channel::Transfer Channel::receive_raw(std::span<char> space) {
  if (!is_readable_) return {};
  return after_receiving(or_errno(recv(descriptor(), space.data(), space.size(), 0)), space.size());
}

Channel::Transfer Channel::after_receiving(ssize_t result, std::size_t space) {
  if (result == 0) return {0, Transfer::End::clean};
  if (result < 0 && result != -EAGAIN) return {0, Transfer::End::broken};
  const auto size = static_cast<std::size_t>(std::max<ssize_t>(result, 0));
  // A short read has emptied the socket, though the end of the stream may still be waiting behind it.
  is_readable_ = size > 0 && (size == space || has_hung_up_);
  return {size};
}

Channel::Transfer Channel::send_raw(std::string_view head, std::string_view body) {
  if (!is_writable_) return {};
  std::array parts{vector_of(head), vector_of(body)};
  const msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
  return after_sending(or_errno(body.empty() ? ::send(descriptor(), head.data(), head.size(), MSG_NOSIGNAL)
                                             : sendmsg(descriptor(), &message, MSG_NOSIGNAL)));
}

Channel::Transfer Channel::after_sending(ssize_t result) {
  if (result >= 0) return {static_cast<std::size_t>(result)};
  if (result != -EAGAIN) return {0, Transfer::End::broken};
  is_writable_ = false;
  watch();
  return {};
}

void Channel::send_end() {
  shutdown(descriptor(), SHUT_WR);
}

void Channel::begin_input(Batch& batch) {
  if (!wants_input_) return;
  if (!is_plain_) {
    received_ = receive(input_space());
  } else if (is_readable_) {
    batch.receive(descriptor(), input_space(), batched_.emplace());
  }
}

void Channel::end_input() {
  if (batched_) received_ = after_receiving(*batched_, input_space().size());
  batched_.reset();
}

void Channel::on_ready() {
  if (!output_.empty()) schedule_output();
  const Transfer received = std::exchange(received_, {});
  if (received.size == 0 && received.end == Transfer::End::none) return watch();
  wants_input_ = false;
  has_received_ = true;
  end_ += received.size;
  filled_input_ = end_ == capacity_;
  received.size > 0 ? handler_->on_input() : handler_->on_input_end(received.end == Transfer::End::clean);
}

void Channel::begin_output(Batch& batch) {
  if (output_.empty() || !is_writable_) return;
  if (!is_plain_ || output_.front().owner.file != nullptr) return;
  const std::string_view front = output_.front().rest();
  // The end of the output counts as more, so that it shares a packet with the last bytes.
  batch.send(descriptor(), front, front.size() < output_.size() || output_ended_, batched_.emplace());
}

// An error shows again when on_output() sends the same bytes.
void Channel::end_output() {
  if (batched_) note_sent(after_sending(*batched_).size);
  batched_.reset();
}

void Channel::on_output() {
  if (!send_queued()) {
    write_failed_ = true;
    output_.clear();
    return handler_->on_write_failed();
  }
  const bool has_sent = std::exchange(has_sent_, false);
  if (!output_.empty()) {
    if (has_sent) handler_->on_partly_sent();
    return;
  }
  if (output_ended_) send_end();
  handler_->on_drained();
}

void Channel::note_sent(std::size_t size) {
  output_.consume(size);
  has_sent_ |= size > 0;
}

Channel::Transfer Channel::send_front() {
  const Output::Chunk& chunk = output_.front();
  const std::string_view rest = chunk.rest();
  if (!is_for_sendfile(chunk.owner) || !is_writable_) return send(rest, {});
  off_t offset = rest.data() - chunk.owner.file->bytes().data();
  return after_sending(or_errno(sendfile(descriptor(), chunk.owner.file->descriptor(), &offset, rest.size())));
}

// As much as the socket takes. False if the connection is broken.
bool Channel::send_queued() {
  while (!output_.empty()) {
    const Transfer sent = send_front();
    if (sent.size == 0) return sent.end == Transfer::End::none;
    note_sent(sent.size);
  }
  return true;
}

}  // namespace bloomgate::net
