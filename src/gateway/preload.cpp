#include "gateway/preload.hpp"

#include "base/log.hpp"
#include "gateway/visit.hpp"

namespace bloomgate::gateway {
namespace {

constexpr std::size_t kMaxInFlight = 16;
constexpr Duration kLookAgainAfter = 50ms;
constexpr Duration kRetryQueryAfter = 10s;

// An exchange with no client: only the entry that it leaves in the cache matters.
class Errand final : public http::Exchange {
 public:
  Errand(net::Loop& loop, http::Request request, bool secure, std::function<void()> done)
      : loop_(loop), request_(std::move(request)), peer_{{}, "127.0.0.1", secure}, done_(std::move(done)) {}

  ~Errand() {
    if (observer_ != nullptr) observer_->on_exchange_lost();
  }
  Errand(const Errand&) = delete;
  Errand& operator=(const Errand&) = delete;

  const http::Request& request() const override { return request_; }
  const http::Peer& peer() const override { return peer_; }
  Instant arrival() const override { return arrival_; }
  void set_label(void* /*context*/, int /*outcome*/) override {}
  void reply(int /*status*/, http::HeadParts /*head*/, std::string_view /*body*/,
             std::shared_ptr<const void> /*owner*/) override {
    abort();
  }
  void observe(Observer& observer) override { observer_ = &observer; }
  void stop_observing() override { observer_ = nullptr; }
  void pause_request_body() override {}
  void resume_request_body() override {}
  void send_interim(std::string_view /*head*/) override {}
  // What is streamed is not stored, so the errand ends here, as if its client had left.
  void begin(int /*status*/, http::HeadParts /*head*/, std::optional<std::uint64_t> /*length*/) override { leave(); }
  void write(std::string_view /*part*/) override {}
  void flush() override {}
  bool is_congested() const override { return true; }
  void end(std::string_view /*trailers*/) override { abort(); }
  void tunnel(std::string_view /*head*/, std::unique_ptr<net::Stream> /*origin*/) override { abort(); }
  void abort() override {
    stop_observing();
    leave();
  }

 private:
  void leave() {
    if (done_) loop_.post(std::exchange(done_, nullptr));
  }

  net::Loop& loop_;
  const http::Request request_;
  const http::Peer peer_;
  const Instant arrival_ = steady_now();
  std::function<void()> done_;
  Observer* observer_ = nullptr;
};

class Preloader final : public Task {
 public:
  Preloader(Worker& worker, Guard& guard)
      : Task(worker, guard), options_(*guard.settings.preload), timer_(worker.loop, [this] { step(); }) {
    const std::string& host = options_.host.empty() ? guard.settings.host : options_.host;
    http::append_field(fields_, "Host", host);
    for (const auto& [name, value] : options_.headers) http::append_field(fields_, name, value);
  }

  void start() override { timer_.expire_after(0s); }

 private:
  bool is_replaced() const { return std::ranges::count(worker_.router.guards(), guard_) == 0; }

  void step() {
    const bool is_over = is_replaced() || (keys_ && next_ == keys_->size());
    if (is_over && errands_.empty()) {
      if (keys_) log::info("route {}: preloaded {} keys", guard_->settings.name, next_);
      return finish();
    }
    const bool can_store = guard_->route->mode == Mode::enforce && guard_->witness.filter_generation() != 0;
    if (is_over || !can_store) return timer_.expire_after(kLookAgainAfter);
    if (!keys_) return list_keys();
    const Rate rate{options_.per_second, 1 + options_.per_second / 100};
    const Instant now = steady_now();
    while (next_ < keys_->size() && errands_.size() < kMaxInFlight && budget_.try_take(rate, now)) fetch(next_++);
    timer_.expire_after(errands_.size() < kMaxInFlight ? budget_.wait(rate, now) : kLookAgainAfter);
  }

  void list_keys() {
    guard_->witness.list_keys(options_.query, options_.limit,
                              [this](std::vector<std::string> keys, const std::string& failure) {
                                if (!failure.empty()) {
                                  log::warning("route {}: preload.query failed: {}", guard_->settings.name, failure);
                                  return timer_.expire_after(kRetryQueryAfter);
                                }
                                std::erase_if(keys, [this](const std::string& key) {
                                  return !guard_->rules.is_canonical(split_key(key), guard_->witness.key_types());
                                });
                                keys_ = std::move(keys);
                                step();
                              });
  }

  void fetch(std::size_t index) {
    const std::string& key = (*keys_)[index];
    auto request = http::parse_request(guard_->route->request_for(key, fields_));
    if (!request) return;
    const auto done = [this, index] {
      if (errands_.size() == kMaxInFlight) timer_.expire_after(0s);
      errands_.erase(index);
    };
    Errand& errand =
        errands_.try_emplace(index, worker_.loop, std::move(*request), worker_.settings().tls.has_value(), done)
            .first->second;
    worker_.take_visit().start(errand, {Match::Kind::keyed, guard_.get(), split_key(key)});
  }

  const Preload& options_;
  net::Timer timer_;
  std::string fields_;
  TokenBucket budget_;
  std::optional<std::vector<std::string>> keys_;
  std::size_t next_ = 0;
  std::map<std::size_t, Errand> errands_;
};

}  // namespace

void preload(Worker& worker, Guard& guard) {
  worker.spawn(std::make_unique<Preloader>(worker, guard));
}

bool is_preload(const http::Exchange& exchange) {
  return dynamic_cast<const Errand*>(&exchange) != nullptr;
}

}  // namespace bloomgate::gateway
