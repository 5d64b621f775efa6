#pragma once

#include "http/origin_pool.hpp"

namespace bloomgate::http {

enum class OriginFailure {
  overloaded,   // the queue was full, or the wait in it too long
  unreachable,  // no origin took the connection
  timed_out,
  broken,  // the answer was malformed or cut off
};

// One request to an origin. Destroying it, which a handler may do, abandons the request.
class OriginCall {
 public:
  class Handler {
   public:
    virtual void on_interim(const Response& /*response*/) {}
    virtual void on_head(const Response& response) = 0;
    virtual void on_body(std::string_view part) = 0;
    // Nothing more can be delivered for now.
    virtual void on_waiting() {}
    // is_congested() turned false.
    virtual void on_origin_drained() {}
    // The answer is whole, but the origin is still taking the request's body. on_end() follows when it has it all.
    virtual void on_early_end(std::string_view /*trailers*/) {}
    // One of these three comes last.
    virtual void on_end(std::string_view trailers) = 0;
    virtual void on_failure(OriginFailure failure) = 0;
    virtual void on_upgrade(const Response& /*response*/, std::unique_ptr<net::Stream> /*stream*/) {}

   protected:
    ~Handler() = default;
  };

  // What must be known of the request besides its head.
  struct Traits {
    bool is_head = false;
    bool is_idempotent = true;
    std::uint64_t content_length = 0;
    bool chunked = false;
    bool wants_upgrade = false;
  };

  OriginCall(OriginPool& pool, Handler& handler) : pool_(&pool), handler_(&handler) {}
  ~OriginCall();
  OriginCall(const OriginCall&) = delete;
  OriginCall& operator=(const OriginCall&) = delete;

  // Uses the login's connection if it has one, and leaves it there afterwards if it carries a login.
  void set_login(std::shared_ptr<Login> login) { login_ = std::move(login); }

  // Sends the request to this host alone, on a new connection, ahead of the queue and outside the host's record.
  void make_check_of(std::shared_ptr<OriginHost> host) { checked_ = std::move(host); }

  // May call on_failure() before it returns.
  void start(std::string head, Traits traits);

  void write_body(std::string_view part);
  // May deliver the last event before it returns.
  void end_body(std::string_view trailers);
  bool is_congested() const;
  // The client has closed its sending side.
  void half_close();

  void set_handler(Handler& handler) { handler_ = &handler; }
  void pause();
  // May deliver events before it returns.
  void resume();

  net::Loop& loop() const { return pool_->loop_; }

  // Why the last attempt to connect failed.
  const std::string& connect_failure() const { return connect_failure_; }

 private:
  friend class OriginPool;
  friend struct OriginLink;

  void wait_for_turn();
  void leave_queue();
  void take_turn();
  void hold_slot(bool hold);
  void find_link(bool needs_new = false);
  void resend();
  bool try_another_host();
  void dial(const std::shared_ptr<OriginHost>& host);
  void use(std::unique_ptr<OriginLink> link);
  void send();
  void watch_for_stall();
  void pass_on_half_close();

  void on_input();
  void on_input_end(bool clean);
  void on_drained();
  void on_timeout();
  void deliver();
  bool deliver_head();
  bool deliver_body();
  bool is_uploading() const;
  void finish();
  void fail(OriginFailure failure);

  OriginPool* pool_;
  Handler* handler_;
  Traits traits_;
  std::unique_ptr<OriginLink> link_;
  std::optional<std::list<OriginPool::Queued>::iterator> queued_;
  std::shared_ptr<OriginHost> checked_;
  std::vector<std::shared_ptr<OriginHost>> failed_hosts_;
  std::shared_ptr<OriginHost> dialing_;
  std::shared_ptr<OriginCall*> dial_token_;  // lets a dial outlive this call
  bool* destroyed_ = nullptr;                // set while events are being delivered
  std::shared_ptr<Login> login_;
  std::string connect_failure_;

  std::string output_;  // all of the request while it can be sent again, otherwise what is unsent
  std::size_t output_sent_ = 0;
  std::uint64_t body_left_ = 0;       // of a sized body
  std::uint64_t answers_before_ = 0;  // the host's count when it got this request
  std::uint8_t target_ = 0;           // a hash of the request line
  bool can_resend_ = false;
  bool has_moved_ = false;  // to another host, after one had the request
  bool starts_login_ = false;
  bool holds_slot_ = false;
  bool request_ended_ = false;
  bool ended_early_ = false;
  enum class HalfClose { none, pending, passed_on } half_close_ = HalfClose::none;
  bool head_delivered_ = false;
  bool is_event_stream_ = false;
  bool paused_ = false;
  std::optional<bool> input_ended_cleanly_;
};

}  // namespace bloomgate::http
