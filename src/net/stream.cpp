#include "net/stream.hpp"

#include <cstring>

#include "net/stream_impl.hpp"

namespace bloomgate::net {
namespace {

constexpr std::size_t kSmallInput = 4 * 1024;
constexpr std::size_t kMediumInput = 16 * 1024;
constexpr std::size_t kLargeInput = 64 * 1024;

class PlainStream final : public Stream::Impl {
 public:
  explicit PlainStream(Socket socket) : socket_(std::move(socket)) {}

 private:
  Socket& socket() override { return socket_; }

  void start_receive(std::span<char> space) override {
    socket_.async_read_some(
        asio::buffer(space.data(), space.size()),
        [self = shared_from_this()](const ErrorCode& error, std::size_t size) { self->on_received(error, size); });
  }

  void start_send(std::string_view bytes) override {
    socket_.async_write_some(
        asio::buffer(bytes),
        [self = shared_from_this()](const ErrorCode& error, std::size_t size) { self->on_sent(error, size); });
  }

  std::size_t send_at_once(std::string_view head, std::string_view body) override {
    ErrorCode ignored;
    if (body.empty()) return socket_.write_some(asio::buffer(head), ignored);
    return socket_.write_some(std::array{asio::buffer(head), asio::buffer(body)}, ignored);
  }

  void send_end() override {
    ErrorCode ignored;
    socket_.shutdown(Socket::shutdown_send, ignored);
  }

  Socket socket_;
};

}  // namespace

std::unique_ptr<Stream> make_plain_stream(Socket socket) {
  return std::make_unique<Stream>(std::make_shared<PlainStream>(std::move(socket)));
}

void Stream::Impl::resize_input(std::size_t size) {
  auto resized = std::make_unique_for_overwrite<char[]>(size);
  if (end > begin) std::memcpy(resized.get(), &input[begin], end - begin);
  input = std::move(resized);
  capacity = size;
  end -= std::exchange(begin, 0);
}

void Stream::Impl::make_room() {
  if (begin == end) begin = end = 0;
  if (capacity == 0) {
    resize_input(kSmallInput);
  } else if ((filled_input && capacity < kLargeInput) || end - begin == capacity) {
    resize_input(capacity * 4);
  } else if (begin > 0) {
    std::memmove(input.get(), &input[begin], end - begin);
    end -= std::exchange(begin, 0);
  }
}

void Stream::Impl::on_received(const ErrorCode& error, std::size_t size) {
  receiving = false;
  end += size;
  filled_input = end == capacity;
  if (handler == nullptr) return;
  if (error) {
    handler->on_input_end(error == asio::error::eof);
  } else {
    handler->on_input();
  }
}

void Stream::Impl::enqueue(std::string_view bytes, std::shared_ptr<const void> owner) {
  if (bytes.empty()) return;
  unsent += bytes.size();
  if (owner) {
    output.push_back({.owner = std::move(owner), .borrowed = bytes});
    return;
  }
  const bool last_is_busy = sending && output.size() == 1;
  if (output.empty() || output.back().owner || last_is_busy) output.emplace_back();
  output.back().copy.append(bytes);
}

void Stream::Impl::send_next() {
  sending = true;
  start_send(output.front().rest());
}

void Stream::Impl::on_sent(const ErrorCode& error, std::size_t size) {
  sending = false;
  if (handler == nullptr) return;
  if (error) {
    write_failed = true;
    output.clear();
    unsent = 0;
    return handler->on_write_failed();
  }
  unsent -= size;
  output.front().sent += size;
  if (output.front().rest().empty()) output.pop_front();
  if (!output.empty()) return send_next();
  if (output_ended) send_end();
  handler->on_drained();
}

Stream::Stream(std::shared_ptr<Impl> impl) : impl_(std::move(impl)) {}

Stream::~Stream() {
  impl_->handler = nullptr;
  ErrorCode ignored;
  impl_->socket().close(ignored);
}

void Stream::set_handler(Handler& handler) {
  impl_->handler = &handler;
}

void Stream::read() {
  Impl& stream = *impl_;
  if (std::exchange(stream.receiving, true)) return;
  stream.make_room();
  stream.start_receive({&stream.input[stream.end], stream.capacity - stream.end});
}

std::string_view Stream::input() const {
  return {impl_->input.get() + impl_->begin, impl_->end - impl_->begin};
}

void Stream::consume(std::size_t size) {
  impl_->begin += size;
}

void Stream::shrink_input() {
  Impl& stream = *impl_;
  if (stream.capacity <= kMediumInput || stream.receiving || stream.begin != stream.end) return;
  stream.resize_input(kSmallInput);
  stream.filled_input = false;
}

void Stream::write(std::string_view head, std::string_view body, std::shared_ptr<const void> owner) {
  Impl& stream = *impl_;
  const std::size_t size = head.size() + body.size();
  if (size == 0 || stream.write_failed || stream.output_ended) return;
  const std::size_t sent = stream.sending ? 0 : stream.send_at_once(head, body);
  if (sent == size) return;
  const std::size_t sent_of_head = std::min(sent, head.size());
  stream.enqueue(head.substr(sent_of_head), nullptr);
  stream.enqueue(body.substr(sent - sent_of_head), std::move(owner));
  if (!stream.sending) stream.send_next();
}

std::size_t Stream::unsent() const {
  return impl_->unsent;
}

void Stream::end_output() {
  if (!std::exchange(impl_->output_ended, true) && !impl_->sending) impl_->send_end();
}

void Stream::reset_on_close() {
  ErrorCode ignored;
  impl_->socket().set_option(Socket::linger(true, 0), ignored);
}

}  // namespace bloomgate::net
