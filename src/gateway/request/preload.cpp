#include "gateway/request/preload.hpp"

#include "base/log.hpp"
#include "gateway/request/visit.hpp"
#include "http/unattended_exchange.hpp"

namespace bloomgate::gateway {
namespace {

constexpr std::size_t kMaxInFlight = 16;
constexpr Duration kLookAgainAfter = 50ms;
constexpr Duration kRetryQueryAfter = 10s;

class Preloader final : public Task {
 public:
  Preloader(Worker& worker, WorkerRoute& guard)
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
    const bool can_store = guard_->route->mode == Mode::enforce && guard_->reader.filter_generation() != 0;
    if (is_over || !can_store) return timer_.expire_after(kLookAgainAfter);
    // At the start, every key in the log counts as just changed.
    if (!std::exchange(has_waited_, true)) return timer_.expire_after(guard_->settings.settle);
    if (!keys_) return list_keys();
    const Rate rate{options_.per_second, 1 + options_.per_second / 100};
    const Instant now = steady_now();
    while (next_ < keys_->size() && errands_.size() < kMaxInFlight && budget_.try_take(rate, now)) fetch(next_++);
    timer_.expire_after(errands_.size() < kMaxInFlight ? budget_.wait(rate, now) : kLookAgainAfter);
  }

  void list_keys() {
    guard_->reader.list_keys(options_.query, options_.limit,
                             [this](std::vector<std::string> keys, const std::string& failure) {
                               if (!failure.empty()) {
                                 log::warning("route {}: preload.query failed: {}", guard_->settings.name, failure);
                                 return timer_.expire_after(kRetryQueryAfter);
                               }
                               std::erase_if(keys, [this](const std::string& key) {
                                 return !guard_->rules.is_canonical(split_key(key), guard_->reader.key_types());
                               });
                               keys_ = std::move(keys);
                               step();
                             });
  }

  void fetch(std::size_t index) {
    const std::string& key = (*keys_)[index];
    auto request = http::parse_request(guard_->route->request_for(key, fields_));
    if (!request) return;
    const auto forget = [this, index] {
      if (errands_.size() == kMaxInFlight) timer_.expire_after(0s);
      errands_.erase(index);
    };
    const http::Peer peer{{}, "127.0.0.1", worker_.settings().tls.has_value()};
    auto& errand = errands_.try_emplace(index, std::move(*request), peer, [this, forget] { worker_.loop.post(forget); })
                       .first->second;
    worker_.take_visit().start(errand, {Match::Kind::keyed, guard_.get(), split_key(key)});
  }

  const Preload& options_;
  net::Timer timer_;
  std::string fields_;
  TokenBucket budget_;
  std::optional<std::vector<std::string>> keys_;
  bool has_waited_ = false;
  std::size_t next_ = 0;
  std::map<std::size_t, http::UnattendedExchange> errands_;
};

}  // namespace

void preload(Worker& worker, WorkerRoute& guard) {
  worker.spawn(std::make_unique<Preloader>(worker, guard));
}

bool is_preload(const http::Exchange& exchange) {
  return dynamic_cast<const http::UnattendedExchange*>(&exchange) != nullptr;
}

}  // namespace bloomgate::gateway
