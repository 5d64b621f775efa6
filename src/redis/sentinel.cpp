#include <fmt/core.h>

#include "base/text.hpp"
#include "redis/link.hpp"
#include "redis/router.hpp"

namespace bloomgate::redis {
namespace {

constexpr Duration kAskInterval = 250ms;

// Keeps asking one sentinel where the master is, and turns to the next while that leads to no working master.
class SentinelRouter final : public Router {
 public:
  explicit SentinelRouter(Context& context) : context_(context), timer_(context.loop, [this] { ask(); }) {
    for (const net::Endpoint& node : context.options.nodes) {
      sentinels_.push_back(std::make_unique<Link>(context, node, Link::Role::sentinel));
    }
    ask();
  }

  void send(std::string_view /*key*/, std::string_view command, Callback done) override {
    if (!master_) return context_.fail(std::move(done), failure_);
    master_->send(command, std::move(done));
  }

  bool is_available(std::string_view /*key*/) const override { return master_ && master_->is_up(); }

  std::optional<std::string> problem() const override {
    if (master_) return master_->problem();
    if (failures_ < sentinels_.size()) return std::nullopt;
    return failure_;
  }

 private:
  void ask() {
    sentinels_[current_]->send(encode({"SENTINEL", "get-master-addr-by-name", context_.options.master_name}),
                               [this](const Reply& reply) { on_answer(reply); });
  }

  void on_answer(const Reply& reply) {
    const auto port = reply.elements.size() == 2 ? parse_number<std::uint16_t>(reply.elements[1].text) : std::nullopt;
    if (port) {
      follow({reply.elements[0].text, *port});
    } else {
      note_failure(reply);
    }
    if (!port || !master_->problem().value_or("").empty()) current_ = (current_ + 1) % sentinels_.size();
    const bool has_untried = !port && failures_ < sentinels_.size();
    timer_.expire_after(has_untried ? Duration::zero() : kAskInterval);
  }

  void follow(const net::Endpoint& master) {
    failures_ = 0;
    if (master_ && master_->endpoint() == master) return;
    master_ = std::make_unique<Link>(context_, master, Link::Role::master);
  }

  void note_failure(const Reply& reply) {
    ++failures_;
    failure_ = reply.ok() ? fmt::format("Sentinel knows no master named \"{}\"", context_.options.master_name)
                          : fmt::format("cannot ask Sentinel for the master: {}", reply.text);
    context_.announce_change();
  }

  Context& context_;
  std::vector<std::unique_ptr<Link>> sentinels_;
  std::size_t current_ = 0;
  std::size_t failures_ = 0;  // in a row
  std::string failure_;
  std::unique_ptr<Link> master_;
  net::Timer timer_;
};

}  // namespace

std::unique_ptr<Router> make_sentinel_router(Context& context) {
  return std::make_unique<SentinelRouter>(context);
}

}  // namespace bloomgate::redis
