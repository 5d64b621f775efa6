// The kernel's floor: one epoll set, and for each request one recv() and one send() of a constant 404, with no parsing.

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>

int main(int argc, char** argv) {
  constexpr std::string_view kReply =
      "HTTP/1.1 404 Not Found\r\nContent-Type: application/json\r\nContent-Length: 21\r\n\r\n{\"error\":\"not found\"}";
  if (argc != 2) return EXIT_FAILURE;
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  const int on = 1;
  setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  const sockaddr_in address{AF_INET, htons(static_cast<std::uint16_t>(std::atoi(argv[1]))), {htonl(INADDR_LOOPBACK)}};
  if (bind(listener, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      listen(listener, SOMAXCONN) != 0) {
    std::perror("cannot listen");
    return EXIT_FAILURE;
  }
  const int epoll = epoll_create1(0);
  const auto watch = [epoll](int descriptor, std::uint32_t events) {
    epoll_event event{events, {.fd = descriptor}};
    epoll_ctl(epoll, EPOLL_CTL_ADD, descriptor, &event);
  };
  watch(listener, EPOLLIN);

  std::array<epoll_event, 256> events{};
  std::array<char, 4096> input{};
  while (true) {
    const int count = epoll_wait(epoll, events.data(), events.size(), -1);
    for (int i = 0; i < count; ++i) {
      const int descriptor = events[i].data.fd;
      if (descriptor == listener) {
        watch(accept4(listener, nullptr, nullptr, SOCK_NONBLOCK), EPOLLIN | EPOLLET);
      } else if (recv(descriptor, input.data(), input.size(), 0) > 0) {
        send(descriptor, kReply.data(), kReply.size(), MSG_NOSIGNAL);
      } else {
        close(descriptor);
      }
    }
  }
}
