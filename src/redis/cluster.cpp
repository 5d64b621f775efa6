#include <algorithm>
#include <set>
#include <utility>

#include "base/text.hpp"
#include "redis/link.hpp"
#include "redis/router.hpp"

namespace bloomgate::redis {
namespace {

constexpr Duration kCalmRefresh = 5s;
constexpr Duration kUrgentRefresh = 200ms;
constexpr int kMaxRedirections = 5;

// "MOVED 3999 10.0.0.1:6381", or the same with ASK.
struct Redirection {
  bool is_permanent;
  std::size_t slot;
  net::Endpoint node;
};

// A node that does not know its own address leaves it out: it is the one by which we reached the cluster.
net::Endpoint announced(std::string_view host, std::uint16_t port, const std::string& asked_host) {
  return {host.empty() || host == "?" ? asked_host : std::string(host), port};
}

std::optional<Redirection> parse_redirection(std::string_view error, const std::string& asked_host) {
  const std::string_view kind = take_until(error, ' ');
  const auto slot = parse_number<std::size_t>(take_until(error, ' '));
  const auto colon = error.rfind(':');
  if ((kind != "MOVED" && kind != "ASK") || !slot || *slot >= kSlots || colon == std::string_view::npos) return {};
  const auto port = parse_number<std::uint16_t>(error.substr(colon + 1));
  if (!port) return {};
  return Redirection{kind == "MOVED", *slot, announced(error.substr(0, colon), *port, asked_host)};
}

// Holds a link to each master and each configured node. It learns the slots' owners from any of them, and from MOVED.
class ClusterRouter final : public Router {
 public:
  explicit ClusterRouter(Context& context) : context_(context), timer_(context.loop, [this] { refresh(); }) {
    for (const net::Endpoint& node : context.options.nodes) link_to(node);
    refresh();
  }

  void send(std::string_view key, std::string_view command, Callback done) override {
    Link* owner = owners_[slot_of(key)];
    if (owner == nullptr) return context_.fail(std::move(done), problem().value_or(failure_));
    attempt(*owner, std::make_shared<Command>(Command{std::string(command), std::move(done)}));
  }

  bool is_available(std::string_view key) const override {
    const Link* owner = owners_[slot_of(key)];
    return owner != nullptr && owner->is_up();
  }

  std::optional<std::string> problem() const override {
    if (masters_.empty()) return failures_ < links_.size() ? std::nullopt : std::optional(failure_);
    for (const Link* master : masters_) {
      if (!master->is_up()) return master->problem();
    }
    return has_unowned_slots_ ? "some of the cluster's slots have no master" : "";
  }

  void on_change() override {
    if (is_troubled()) hurry();
  }

 private:
  struct Command {
    std::string text;
    Callback done;
    int redirections = 0;
  };

  Link& link_to(const net::Endpoint& node) {
    for (const auto& link : links_) {
      if (link->endpoint() == node) return *link;
    }
    return *links_.emplace_back(std::make_unique<Link>(context_, node, Link::Role::server));
  }

  // A link that is gone delivers only failures, so `link` is alive wherever a reply is anything else.
  void attempt(Link& link, const std::shared_ptr<Command>& command) {
    link.send(command->text, [this, &link, command](Reply& reply) {
      if (reply.type == Reply::Type::error && redirect(command, reply.text, link.endpoint().host)) return;
      if (command->done) command->done(reply);
    });
  }

  bool redirect(const std::shared_ptr<Command>& command, std::string_view error, const std::string& asked_host) {
    const auto redirection = parse_redirection(error, asked_host);
    if (!redirection || ++command->redirections > kMaxRedirections) return false;
    Link& target = link_to(redirection->node);
    if (redirection->is_permanent) {
      owners_[redirection->slot] = &target;
      hurry();
    } else {
      target.send(encode({"ASKING"}), {});
    }
    attempt(target, command);
    return true;
  }

  bool is_troubled() const { return !problem().value_or("").empty(); }

  void hurry() {
    if (std::exchange(is_calm_, false)) timer_.expire_after(kUrgentRefresh);
  }

  void refresh() {
    is_calm_ = false;
    Link& link = next_to_ask();
    link.send(encode({"CLUSTER", "SLOTS"}), [this, host = link.endpoint().host](const Reply& reply) {
      if (adopt_slots(reply, host)) {
        failures_ = 0;
        close_unused_links();
      } else {
        ++failures_;
        failure_ = "cannot learn the cluster's slots: " + (reply.ok() ? "none is assigned" : reply.text);
      }
      is_calm_ = failures_ == 0 && !is_troubled();
      const bool has_untried = failures_ > 0 && failures_ < links_.size();
      timer_.expire_after(is_calm_ ? kCalmRefresh : has_untried ? Duration::zero() : kUrgentRefresh);
      context_.announce_change();
    });
  }

  // Each in turn, since one node's view may be out of date.
  Link& next_to_ask() {
    const bool any_is_up = std::ranges::any_of(links_, [](const auto& link) { return link->is_up(); });
    for (;;) {
      Link& link = *links_[turn_++ % links_.size()];
      if (link.is_up() || !any_is_up) return link;
    }
  }

  // Each element is [first slot, last slot, [master's host, port, ...], replicas...].
  bool adopt_slots(const Reply& reply, const std::string& asked_host) {
    std::vector<Link*> owners(kSlots);
    std::set<const Link*> masters;
    for (const Reply& range : reply.elements) {
      if (range.elements.size() < 3 || range.elements[2].elements.size() < 2) return false;
      const std::int64_t first = range.elements[0].integer;
      const std::int64_t last = range.elements[1].integer;
      if (first < 0 || last < first || last >= std::ssize(owners)) return false;
      const std::vector<Reply>& node = range.elements[2].elements;
      Link& master = link_to(announced(node[0].text, static_cast<std::uint16_t>(node[1].integer), asked_host));
      std::fill(owners.begin() + first, owners.begin() + last + 1, &master);
      masters.insert(&master);
    }
    if (masters.empty()) return false;
    owners_ = std::move(owners);
    masters_ = std::move(masters);
    has_unowned_slots_ = std::ranges::find(owners_, nullptr) != owners_.end();
    return true;
  }

  void close_unused_links() {
    const std::vector<net::Endpoint>& configured = context_.options.nodes;
    std::erase_if(links_, [&](const auto& link) {
      return !masters_.contains(link.get()) && link->is_idle() &&
             std::ranges::find(configured, link->endpoint()) == configured.end();
    });
  }

  Context& context_;
  std::vector<std::unique_ptr<Link>> links_;
  std::vector<Link*> owners_ = std::vector<Link*>(kSlots);
  std::set<const Link*> masters_;
  bool has_unowned_slots_ = false;
  std::size_t turn_ = 0;
  std::size_t failures_ = 0;  // of refreshes, in a row
  std::string failure_;
  bool is_calm_ = false;  // the timer is set for a routine refresh
  net::Timer timer_;
};

}  // namespace

std::unique_ptr<Router> make_cluster_router(Context& context) {
  return std::make_unique<ClusterRouter>(context);
}

}  // namespace bloomgate::redis
