#include "net/message_socket.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/un.h>

#include <array>
#include <cstring>

#include "base/error.hpp"
#include "net/asio.hpp"

namespace bloomgate::net {
namespace {

// A packet must fit the socket's buffer, so a message is sent in parts. Each starts with one of these marks.
constexpr std::size_t kPartBytes = std::size_t{32} * 1024;
constexpr char kMoreFollows = '+';
constexpr char kLastPart = '.';
constexpr std::size_t kMaxDescriptors = 4;

struct alignas(cmsghdr) Control {
  std::array<char, CMSG_SPACE(kMaxDescriptors * sizeof(int))> bytes{};
};

// `call` is bind or connect.
bool call_with_name(decltype(::connect)* call, int descriptor, const std::string& name) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  const std::size_t size = name.copy(&address.sun_path[1], sizeof address.sun_path - 1);
  const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + size);
  return call(descriptor, reinterpret_cast<const sockaddr*>(&address), length) == 0;
}

void set_timeout(int descriptor, Duration timeout) {
  const auto microseconds = std::chrono::duration_cast<std::chrono::microseconds>(timeout).count();
  const timeval limit{microseconds / 1'000'000, microseconds % 1'000'000};
  for (const int option : {SO_SNDTIMEO, SO_RCVTIMEO}) setsockopt(descriptor, SOL_SOCKET, option, &limit, sizeof limit);
}

bool send_part(int socket, std::string part, const std::vector<SharedDescriptor>& descriptors) {
  iovec data{part.data(), part.size()};
  msghdr packet{};
  packet.msg_iov = &data;
  packet.msg_iovlen = 1;
  Control control;
  if (const std::size_t count = std::min(descriptors.size(), kMaxDescriptors); count > 0) {
    packet.msg_control = control.bytes.data();
    packet.msg_controllen = CMSG_SPACE(count * sizeof(int));
    cmsghdr* header = CMSG_FIRSTHDR(&packet);
    header->cmsg_len = CMSG_LEN(count * sizeof(int));
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    for (std::size_t i = 0; i < count; ++i) {
      const int number = descriptors[i].get();
      std::memcpy(CMSG_DATA(header) + i * sizeof number, &number, sizeof number);
    }
  }
  return TEMP_FAILURE_RETRY(sendmsg(socket, &packet, MSG_NOSIGNAL)) >= 0;
}

// Empty at the end of the connection.
std::string receive_part(int socket, std::vector<SharedDescriptor>& descriptors) {
  std::string part(1 + kPartBytes, '\0');
  iovec data{part.data(), part.size()};
  Control control;
  msghdr packet{};
  packet.msg_iov = &data;
  packet.msg_iovlen = 1;
  packet.msg_control = control.bytes.data();
  packet.msg_controllen = control.bytes.size();
  ssize_t size = -1;
  while (size < 0) {
    size = recvmsg(socket, &packet, MSG_CMSG_CLOEXEC);
    // A reset is reported once, ahead of what the peer sent before it closed.
    if (size < 0 && errno != EINTR && errno != ECONNRESET) throw SetupError("it does not answer");
  }
  if (const cmsghdr* header = CMSG_FIRSTHDR(&packet); header != nullptr && header->cmsg_type == SCM_RIGHTS) {
    for (std::size_t at = 0; CMSG_LEN(at) < header->cmsg_len; at += sizeof(int)) {
      int number = -1;
      std::memcpy(&number, CMSG_DATA(header) + at, sizeof number);
      descriptors.emplace_back(number);
    }
  }
  part.resize(static_cast<std::size_t>(size));
  return part;
}

}  // namespace

struct MessageSocket::Impl : std::enable_shared_from_this<Impl> {
  Impl(Loop& loop, int descriptor) : socket(descriptor), events(executor_of(loop)) {}

  // Asio makes what it waits on non-blocking, so each transfer undoes that.
  int blocking_socket() const {
    fcntl(socket.get(), F_SETFL, 0);
    return socket.get();
  }

  void wait() {
    events.async_wait(asio::posix::descriptor_base::wait_read, [self = shared_from_this()](const ErrorCode& error) {
      if (error || !self->events.is_open()) return;
      if (pollfd wanted{self->socket.get(), POLLIN, 0}; poll(&wanted, 1, 0) > 0) self->on_readable();
      if (self->events.is_open()) self->wait();
    });
  }

  SharedDescriptor socket;
  asio::posix::basic_stream_descriptor<Executor> events;
  std::function<void()> on_readable;
};

SharedDescriptor MessageSocket::listen(const std::string& name) {
  const SharedDescriptor made(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  return call_with_name(::bind, made.get(), name) && ::listen(made.get(), SOMAXCONN) == 0 ? made : SharedDescriptor();
}

SharedDescriptor MessageSocket::connect(const std::string& name, Duration timeout) {
  const SharedDescriptor made(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  set_timeout(made.get(), timeout);
  return call_with_name(::connect, made.get(), name) ? made : SharedDescriptor();
}

MessageSocket::MessageSocket(Loop& loop, int descriptor, Duration timeout)
    : impl_(std::make_shared<Impl>(loop, descriptor)) {
  set_timeout(descriptor, timeout);
}

MessageSocket::~MessageSocket() {
  if (impl_->events.is_open()) impl_->events.release();
  impl_->socket = {};
}

ucred MessageSocket::peer() const {
  ucred credentials{0, static_cast<uid_t>(-1), static_cast<gid_t>(-1)};
  socklen_t size = sizeof credentials;
  getsockopt(impl_->socket.get(), SOL_SOCKET, SO_PEERCRED, &credentials, &size);
  return credentials;
}

bool MessageSocket::send(const Message& message) {
  const int socket = impl_->blocking_socket();
  std::size_t at = 0;
  for (; message.bytes.size() - at > kPartBytes; at += kPartBytes) {
    if (!send_part(socket, kMoreFollows + message.bytes.substr(at, kPartBytes), {})) return false;
  }
  return send_part(socket, kLastPart + message.bytes.substr(at), message.descriptors);
}

std::optional<MessageSocket::Message> MessageSocket::receive() {
  const int socket = impl_->blocking_socket();
  for (Message message;;) {
    const std::string part = receive_part(socket, message.descriptors);
    if (part.empty() && message.bytes.empty()) return std::nullopt;
    if (part.empty()) throw SetupError("its message was cut off");
    message.bytes.append(part, 1);
    if (part.front() != kMoreFollows) return message;
  }
}

void MessageSocket::on_readable(std::function<void()> callback) {
  impl_->on_readable = std::move(callback);
  impl_->events.assign(impl_->socket.get());
  impl_->wait();
}

}  // namespace bloomgate::net
