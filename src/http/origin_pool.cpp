#include "http/origin_pool.hpp"

#include <utility>

#include "http/health_checks.hpp"
#include "http/origin_call.hpp"

namespace bloomgate::http {
namespace {

constexpr Duration kIdleTimeout = 30s;
// Origins close idle connections, some after two seconds. A request that cannot be retried must not race that.
constexpr Duration kSafeIdleTime = 1s;
// So that traffic follows a name to its new address.
constexpr Duration kMaxLinkAge = 60s;

}  // namespace

OriginLink::OriginLink(net::Loop& loop, std::shared_ptr<OriginHost> to, std::unique_ptr<net::Stream> connected)
    : host(std::move(to)), stream(std::move(connected)), timer(loop, [this] { on_timeout(); }), opened(steady_now()) {
  stream->set_handler(*this);
}

void OriginLink::on_input() {
  call != nullptr ? call->on_input() : leave_pool();
}

void OriginLink::on_input_end(bool clean) {
  call != nullptr ? call->on_input_end(clean) : leave_pool();
}

void OriginLink::on_drained() {
  if (call != nullptr) call->on_drained();
}

// The origin may have answered before it stopped reading, so a call goes on until its input ends.
void OriginLink::on_write_failed() {
  if (call == nullptr) leave_pool();
}

void OriginLink::on_timeout() {
  call != nullptr ? call->on_timeout() : leave_pool();
}

void OriginLink::leave_pool() {
  const std::shared_ptr<OriginHost> keep = host;
  idle_in->erase(std::ranges::find(*idle_in, this, &std::unique_ptr<OriginLink>::get));
}

OriginPool::OriginPool(net::Loop& loop, const OriginOptions& options, const net::Tls& tls)
    : loop_(loop), queue_timer_(loop, [this] { admit_queued(); }) {
  configure(options, tls);
}

OriginPool::~OriginPool() {
  retire_hosts();
}

void OriginPool::retire_hosts() {
  checks_.reset();
  for (const auto& host : std::exchange(hosts_, {})) {
    host->retired = true;
    host->idle.clear();
  }
}

void OriginPool::configure(const OriginOptions& options, const net::Tls& tls) {
  const auto old_hosts = hosts_;  // they keep each backend's health alive for the new ones
  retire_hosts();
  options_ = options;
  for (const Origin& origin : options.origins) {
    hosts_.push_back(std::make_shared<OriginHost>(loop_, origin, options, origin.secure ? tls : nullptr));
  }
  default_host_ = options.origins.empty() ? "" : options.origins.front().authority();
  if (hosts_.size() > 1 || !options.health_path.empty()) checks_ = std::make_unique<HealthChecks>(*this);
  if (queued() > 0) queue_timer_.expire_at({});

  for (const auto& [name, pool] : named_) {
    if (std::ranges::count(options.named, name, &OriginOptions::name) > 0) continue;
    // It takes no more requests, and keeps its backends for those in its queue.
    pool->options_.prefix.clear();
    pool->checks_.reset();
  }
  for (const OriginOptions& upstream : options.named) {
    auto& pool = named_[upstream.name];
    if (!pool) pool = std::make_unique<OriginPool>(loop_, OriginOptions{}, nullptr);
    pool->configure(upstream, tls);
  }
}

OriginPool& OriginPool::pool_for(std::string_view head) {
  OriginPool* best = this;
  take_until(head, ' ');  // the method; a prefix holds no space or '?', so it can match only within the path
  for (const auto& [name, pool] : named_) {
    const std::string& prefix = pool->options_.prefix;
    if (prefix.size() > best->options_.prefix.size() && head.starts_with(prefix)) best = pool.get();
  }
  return *best;
}

void OriginPool::admit_queued() {
  const Instant now = steady_now();
  Instant next_deadline = Instant::max();
  for (auto* const list : {&over_share_, &queue_}) {
    while (!list->empty()) {
      OriginCall* const call = list->front().call;
      const bool expired = list->front().deadline <= now;
      if (expired || (has_free_slot() && !is_over_share(call->target_))) {
        call->leave_queue();
        expired ? call->fail(OriginFailure::overloaded) : call->take_turn();
        continue;
      }
      next_deadline = std::min(next_deadline, list->front().deadline);
      if (list == &over_share_ || !has_free_slot()) break;
      list->front().list = &over_share_;
      over_share_.splice(over_share_.end(), queue_, queue_.begin());
    }
  }
  // A call that failed at once may have made room for those that were passed over.
  const bool has_room = !over_share_.empty() && has_free_slot() && !is_over_share(over_share_.front().call->target_);
  if (queued() > 0) queue_timer_.expire_at(has_room ? Instant{} : next_deadline);
}

bool OriginPool::is_over_share(std::uint8_t target) const {
  const std::size_t reserve = options_.max_concurrent / 8;
  return slots_in_use_ + reserve >= options_.max_concurrent && slots_by_target_.at(target) >= reserve;
}

void OriginPool::take_slot(std::uint8_t target) {
  ++slots_in_use_;
  ++slots_by_target_.at(target);
}

// The next call starts from the loop, not from inside the one that ends.
void OriginPool::release_slot(std::uint8_t target) {
  --slots_in_use_;
  --slots_by_target_.at(target);
  if (queued() > 0) queue_timer_.expire_at({});
}

std::shared_ptr<OriginHost> OriginPool::next_host(const std::vector<std::shared_ptr<OriginHost>>& tried) {
  for (const bool takes_ejected : {false, true}) {
    for (std::size_t skipped = 0; skipped < hosts_.size(); ++skipped) {
      const auto& host = hosts_[++turn_ % hosts_.size()];
      if ((takes_ejected || !host->health->is_ejected()) && std::ranges::find(tried, host) == tried.end()) return host;
    }
  }
  return nullptr;
}

bool OriginPool::has_working_host_besides(const OriginHost& host) const {
  return std::ranges::any_of(
      hosts_, [&](const auto& other) { return other->health != host.health && !other->health->is_ejected(); });
}

std::unique_ptr<OriginLink> OriginPool::take_idle(OriginHost& host, Instant now, bool can_retry) {
  if (host.idle.empty() || (!can_retry && now - host.idle.back()->idle_since > kSafeIdleTime)) return nullptr;
  auto link = std::move(host.idle.back());
  host.idle.pop_back();
  return link;
}

std::unique_ptr<OriginLink> OriginPool::take_private(Login& login) {
  std::erase_if(login.idle, [](const auto& link) { return link->host->retired; });
  const auto found = std::ranges::find_if(
      login.idle, [this](const auto& link) { return std::ranges::find(hosts_, link->host) != hosts_.end(); });
  if (found == login.idle.end()) return nullptr;
  auto link = std::move(*found);
  login.idle.erase(found);
  return link;
}

// A private link lasts as long as its client's connection, or closes now if there is none.
void OriginPool::give_back(std::unique_ptr<OriginLink> link, Login* login, Instant now) {
  OriginHost& host = *link->host;
  const bool is_wanted = link->is_private
                             ? login != nullptr
                             : host.idle.size() < options_.max_concurrent && now - link->opened <= kMaxLinkAge;
  if (host.retired || !is_wanted) return;
  link->call = nullptr;
  link->reused = true;
  link->idle_since = now;
  link->idle_in = link->is_private ? &login->idle : &host.idle;
  link->timer.expire_at(link->is_private ? Instant::max() : now + kIdleTimeout);
  link->parser.shrink(link->response);
  link->stream->read();
  link->idle_in->push_back(std::move(link));
}

}  // namespace bloomgate::http
