#pragma once

#include <array>
#include <list>
#include <map>
#include <memory>

#include "http/backend_health.hpp"
#include "http/login.hpp"
#include "http/origin_options.hpp"
#include "http/parser.hpp"
#include "net/dialer.hpp"

namespace bloomgate::http {

class HealthChecks;
class OriginCall;
class OriginPool;

// One of the origins, as one loop knows it.
struct OriginHost {
  OriginHost(net::Loop& loop, const Origin& where, const OriginOptions& options, net::Tls tls)
      : dialer(loop, where.endpoint, std::move(tls)),
        authority(where.authority()),
        health(BackendHealth::of(where, options)) {}

  net::Dialer dialer;
  std::string authority;
  std::shared_ptr<BackendHealth> health;
  std::vector<std::unique_ptr<struct OriginLink>> idle;  // the most recently used is last
  Instant owes_since = Instant::max();                   // when it was first sent a request after its last answer
  bool retired = false;                                  // by a change of config
};

// A connection to an origin. It keeps what would be costly to make for each call.
struct OriginLink final : net::Stream::Handler {
  OriginLink(net::Loop& loop, std::shared_ptr<OriginHost> to, std::unique_ptr<net::Stream> connected);

  void on_input() override;
  void on_input_end(bool clean) override;
  void on_drained() override;
  void on_write_failed() override;
  void on_timeout();
  void leave_pool();

  std::shared_ptr<OriginHost> host;
  std::unique_ptr<net::Stream> stream;
  net::Timer timer;
  Parser<Response> parser;
  Response response;
  OriginCall* call = nullptr;  // null while idle
  std::vector<std::unique_ptr<OriginLink>>* idle_in = nullptr;
  Instant opened;
  Instant idle_since;
  bool reused = false;
  bool is_private = false;  // it has carried a login, and must never serve another client
};

// One loop's connections to an upstream, and the queue of calls that wait for their turn. The main upstream's pool
// holds those of the named ones.
class OriginPool {
 public:
  OriginPool(net::Loop& loop, const OriginOptions& options, const net::Tls& tls);
  ~OriginPool();
  OriginPool(const OriginPool&) = delete;
  OriginPool& operator=(const OriginPool&) = delete;

  // Calls in flight finish on their old connections.
  void configure(const OriginOptions& options, const net::Tls& tls);

  const OriginOptions& options() const { return options_; }

  // For requests that name no host. Empty if there is no origin.
  const std::string& default_host() const { return default_host_; }

 private:
  friend class HealthChecks;
  friend class OriginCall;

  struct Queued {
    OriginCall* call;
    Instant deadline;
    std::list<Queued>* list;
  };

  // The pool of the upstream that takes a request with this head.
  OriginPool& pool_for(std::string_view head);
  void admit_queued();
  std::size_t queued() const { return queue_.size() + over_share_.size(); }
  bool has_free_slot() const { return slots_in_use_ < options_.max_concurrent; }
  // The last slots are kept from a target that has many already, so that one slow URL cannot stop the others.
  bool is_over_share(std::uint8_t target) const;
  void take_slot(std::uint8_t target);
  void release_slot(std::uint8_t target);
  void retire_hosts();
  // Null if all have been tried. An ejected one is the last resort.
  std::shared_ptr<OriginHost> next_host(const std::vector<std::shared_ptr<OriginHost>>& tried);
  bool has_working_host_besides(const OriginHost& host) const;
  static std::unique_ptr<OriginLink> take_idle(OriginHost& host, Instant now, bool can_retry);
  std::unique_ptr<OriginLink> take_private(Login& login);
  void give_back(std::unique_ptr<OriginLink> link, Login* login, Instant now);

  net::Loop& loop_;
  OriginOptions options_;
  std::string default_host_;
  std::vector<std::shared_ptr<OriginHost>> hosts_;
  std::size_t turn_ = 0;
  std::size_t slots_in_use_ = 0;
  std::array<std::size_t, 256> slots_by_target_{};  // by a hash of the request line
  std::list<Queued> queue_;
  std::list<Queued> over_share_;  // those that left the queue's head to let others pass
  net::Timer queue_timer_;
  std::map<std::string, std::unique_ptr<OriginPool>> named_;  // none is dropped, since a call may outlast its upstream
  std::unique_ptr<HealthChecks> checks_;                      // null if there is no choice to make and no health path
};

}  // namespace bloomgate::http
