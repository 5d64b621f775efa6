#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "net/dialer.hpp"
#include "redis/context.hpp"
#include "redis/protocol.hpp"

namespace bloomgate::redis {

// A buffer that grew past this for a large command is given back.
constexpr std::size_t kKeptBufferBytes = std::size_t{256} << 10;

// A pipelined connection to one server, which it keeps open. Replies are matched to commands by their order alone, so
// whenever one is overdue the connection goes, with everything that it still owes.
class Link final : net::Stream::Handler {
 public:
  enum class Role {
    server,
    master,  // a server that is refused if it turns out to be a replica
    sentinel,
  };

  Link(Context& context, const net::Endpoint& endpoint, Role role);
  ~Link();
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;

  // `command` is encoded. It waits for the first attempt to connect, and for no later one.
  void send(std::string_view command, Callback done);

  bool is_up() const { return problem_ && problem_->empty(); }
  bool is_idle() const { return owed_.empty(); }
  // Nothing until the first attempt has ended.
  const std::optional<std::string>& problem() const { return problem_; }
  const net::Endpoint& endpoint() const { return dialer_.endpoint(); }

 private:
  enum class Greeting { auth, select, ping, role };

  struct Owed {
    Callback done;
    std::size_t size;
    std::uint64_t tick;   // ticks_ when it was queued
    std::uint64_t moved;  // and moved_
  };

  void dial();
  void greet(std::unique_ptr<net::Stream> stream);
  void on_greeting(const Reply& reply);
  void on_reply(Reply& reply);
  void flush();
  void on_timer();
  bool is_overdue(const Owed& owed) const;
  void drop(std::string_view reason);
  void fail_owed(const std::string& reason);
  void set_problem(std::string problem);
  Duration connect_timeout() const;
  Duration tick() const;

  void on_input() override;
  void on_input_end(bool clean) override;
  void on_write_failed() override;

  Context& context_;
  Role role_;
  net::Dialer dialer_;
  net::Timer timer_;  // for the next attempt, the greeting, the next tick or the next ping, by state
  std::unique_ptr<net::Stream> stream_;
  std::optional<Reader> reader_;
  std::optional<std::string> problem_;
  Duration backoff_{};
  Instant redial_after_;            // for a demoted server
  std::deque<Greeting> greetings_;  // those not yet answered

  std::string output_;
  std::deque<Owed> owed_;
  std::size_t owed_bytes_ = 0;

  // Waiting is measured in ticks of the timer, so a stall of our own loop counts as one tick however long it is.
  bool ticking_ = false;
  std::uint64_t ticks_ = 0;
  std::uint64_t last_input_tick_ = 0;
  std::uint64_t moved_ = 0;  // bytes of replies, and of the commands that they answer
  Lifeline lifeline_;
};

}  // namespace bloomgate::redis
