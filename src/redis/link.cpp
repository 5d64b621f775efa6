#include "redis/link.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/random.hpp"
#include "redis/client.hpp"

namespace bloomgate::redis {
namespace {

constexpr Duration kFirstBackoff = 20ms;
constexpr Duration kMaxBackoff = 1s;
constexpr Duration kMinConnectTimeout = 1s;
constexpr Duration kPingInterval = 1s;
constexpr Duration kTimePerByte = 100ns;  // 10 MB a second
constexpr int kTicksPerTimeout = 4;
constexpr int kTimeoutsWhileAnswering = 10;  // for a server that is not silent, but far behind
constexpr Duration kRedialInterval = 1s;

// A managed failover demotes the server and moves its name, but leaves connections open. Before Redis 7, a script's
// error has the cause in its middle.
bool shows_demotion(const Reply& reply) {
  const std::string& text = reply.text;
  return reply.type == Reply::Type::error && (text.starts_with("READONLY") || text.starts_with("MASTERDOWN") ||
                                              text.find("-READONLY ") != std::string::npos);
}

}  // namespace

Link::Link(Context& context, const net::Endpoint& endpoint, Role role)
    : context_(context),
      role_(role),
      dialer_(context.loop, endpoint, context.tls),
      timer_(context.loop, [this] { on_timer(); }) {
  dial();
}

Link::~Link() {
  fail_owed("the server was replaced");
}

void Link::send(std::string_view command, Callback done) {
  if (problem_ && !is_up()) return context_.fail(std::move(done), *problem_);
  if (owed_.size() >= kMaxOutstandingCommands || owed_bytes_ + command.size() > kMaxOutstandingBytes) {
    return context_.fail(std::move(done), "too much is waiting for Redis");
  }
  if (output_.empty()) lifeline_.post(context_.loop, [this] { flush(); });
  output_.append(command);
  owed_.push_back({std::move(done), command.size(), ticks_, moved_});
  owed_bytes_ += command.size();
}

void Link::flush() {
  if (!is_up() || output_.empty()) return;
  if (output_.capacity() > kKeptBufferBytes) {
    const auto large = std::make_shared<const std::string>(std::exchange(output_, {}));
    stream_->write({}, *large, {large});
  } else {
    stream_->write(output_);
    output_.clear();
  }
  if (!std::exchange(ticking_, true)) timer_.expire_after(tick());
}

void Link::dial() {
  dialer_.dial(connect_timeout(), [this](std::unique_ptr<net::Stream> stream, const std::string& failure) {
    if (!stream) return drop(failure);
    greet(std::move(stream));
  });
}

void Link::greet(std::unique_ptr<net::Stream> stream) {
  stream_ = std::move(stream);
  stream_->set_handler(*this);
  reader_.emplace();

  std::string commands;
  const auto add = [&](Greeting greeting, std::initializer_list<std::string_view> command) {
    greetings_.push_back(greeting);
    commands += encode(command);
  };
  const Options& options = context_.options;
  if (role_ == Role::sentinel) {
    if (!options.sentinel_password.empty()) add(Greeting::auth, {"AUTH", options.sentinel_password});
  } else {
    if (!options.user.empty()) {
      add(Greeting::auth, {"AUTH", options.user, options.password});
    } else if (!options.password.empty()) {
      add(Greeting::auth, {"AUTH", options.password});
    }
    if (options.database != 0) add(Greeting::select, {"SELECT", std::to_string(options.database)});
  }
  add(Greeting::ping, {"PING"});
  if (role_ == Role::master) add(Greeting::role, {"ROLE"});

  stream_->write(commands);
  stream_->read();
  timer_.expire_after(connect_timeout());
}

void Link::on_greeting(const Reply& reply) {
  const Greeting greeting = greetings_.front();
  greetings_.pop_front();
  // A server that does not know AUTH repeats its arguments in the error.
  if (!reply.ok()) return drop(greeting == Greeting::auth ? "it refused the user or password" : reply.text);
  if (greeting == Greeting::role && (reply.elements.empty() || reply.elements[0].text != "master")) {
    return drop("it is not a master");
  }
  if (!greetings_.empty()) return;
  set_problem({});
  timer_.expire_after(kPingInterval);
  flush();
}

void Link::on_input() {
  const Lifeline::Watch alive = lifeline_.watch();
  std::string_view input = stream_->input();
  const std::size_t size = input.size();
  moved_ += size;
  last_input_tick_ = ticks_;
  for (Reply reply;;) {
    const Reader::Result result = reader_->next(input, reply);
    if (result == Reader::Result::incomplete) break;
    if (result == Reader::Result::malformed) return drop("its answer is not in Redis's protocol");
    if (greetings_.empty()) {
      on_reply(reply);
    } else {
      on_greeting(reply);
    }
    if (alive.expired() || !stream_) return;
  }
  stream_->consume(size);
  stream_->read();
}

void Link::on_reply(Reply& reply) {
  if (owed_bytes_ == output_.size()) return drop("it sent a reply that nothing asked for");
  const Owed owed = std::move(owed_.front());
  owed_.pop_front();
  owed_bytes_ -= owed.size;
  moved_ += owed.size;
  backoff_ = {};
  if (shows_demotion(reply) && steady_now() >= redial_after_) {
    redial_after_ = steady_now() + kRedialInterval;
    dialer_.forget_addresses();
    drop("it has become a read-only replica");
  }
  if (owed.done) owed.done(reply);
}

void Link::on_input_end(bool /*clean*/) {
  drop("it closed the connection");
}

void Link::on_write_failed() {
  drop("the connection broke");
}

void Link::on_timer() {
  if (!stream_) return dial();
  if (!is_up()) return drop("it accepted the connection but does not answer");
  if (owed_.empty()) {
    if (std::exchange(ticking_, false)) return timer_.expire_after(kPingInterval);
    return send(encode({"PING"}), {});
  }
  ++ticks_;
  if (is_overdue(owed_.front())) {
    return drop(fmt::format("no answer within {:.0f} ms", to_seconds(context_.options.timeout) * 1000));
  }
  timer_.expire_after(tick());
}

bool Link::is_overdue(const Owed& owed) const {
  const auto ticks_to_move = [&](std::uint64_t bytes) { return bytes * kTimePerByte.count() / tick().count(); };
  const std::uint64_t silent = ticks_ - std::max(owed.tick, last_input_tick_);
  const std::uint64_t waited = ticks_ - owed.tick;
  return silent > kTicksPerTimeout + ticks_to_move(owed.size) ||
         waited > kTicksPerTimeout * kTimeoutsWhileAnswering + ticks_to_move(owed.size + moved_ - owed.moved);
}

void Link::drop(std::string_view reason) {
  const std::string address = endpoint().to_string();
  set_problem(reason.find(address) == std::string_view::npos ? fmt::format("{}: {}", address, reason)
                                                             : std::string(reason));
  fail_owed(*problem_);
  stream_.reset();
  greetings_.clear();
  ticking_ = false;
  backoff_ = std::clamp(backoff_ * 2, kFirstBackoff, kMaxBackoff);
  timer_.expire_after(std::chrono::duration_cast<Duration>(backoff_ * (1 - random_fraction() / 2)));
}

void Link::fail_owed(const std::string& reason) {
  for (Owed& owed : owed_) context_.fail(std::move(owed.done), reason);
  owed_.clear();
  owed_bytes_ = 0;
  std::string().swap(output_);
}

void Link::set_problem(std::string problem) {
  if (problem_ == problem) return;
  problem_ = std::move(problem);
  context_.announce_change();
}

Duration Link::connect_timeout() const {
  return std::max(context_.options.timeout, kMinConnectTimeout);
}

Duration Link::tick() const {
  return std::max<Duration>(context_.options.timeout / kTicksPerTimeout, 1ms);
}

}  // namespace bloomgate::redis
