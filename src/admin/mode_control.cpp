#include "admin/mode_control.hpp"

#include <unistd.h>

#include <array>
#include <utility>

#include "admin/modes.hpp"
#include "base/log.hpp"

namespace bloomgate::admin {
namespace {

constexpr const char* kTopic = "modes";
constexpr Duration kStoreTimeout = 2s;
constexpr Duration kRetryAfter = 3s;
constexpr Duration kAnnounceEvery = 15s;  // while there are others to hear it
constexpr Duration kForgetAfter = 40s;
constexpr Instant kNever = Instant::max();

std::string replica_name(std::uint16_t port) {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  return fmt::format("{}:{}", host.data(), port);
}

std::vector<gateway::RouteSettings> configured_routes(const gateway::Gateway& gateway) {
  std::vector<gateway::RouteSettings> routes;
  for (gateway::RouteStatus& route : gateway.status().routes) routes.push_back(std::move(route.settings));
  return routes;
}

bool is_down(const keyset::FeedStatus& feed) {
  return !feed.up && feed.failed_polls > 0;
}

}  // namespace

gateway::ModeSwitches read_mode_switches(const std::string& connection_string) {
  std::string text;
  try {
    postgres::ModeStore(connection_string).update([&](const std::string& stored) { return text = stored; }, 1s);
  } catch (const std::runtime_error& failure) {
    log::debug("cannot read the switches of mode yet: {}", failure.what());
  }
  return decode_switches(text);
}

ModeControl::ModeControl(net::Loop& loop, gateway::Gateway& gateway, keyset::Registry& registry,
                         std::string connection_string)
    : loop_(loop),
      gateway_(gateway),
      registry_(registry),
      name_(replica_name(gateway.port())),
      store_(std::move(connection_string)) {
  adopt(gateway.mode_switches());
  registry_.on_broadcast(kTopic, [this](const std::string& text) {
    if (auto heard = decode_announcement(text)) loop_.post([this, heard = std::move(*heard)] { hear(heard); });
  });
  timer_.expire_after(0s);
}

ModeControl::~ModeControl() {
  registry_.on_broadcast(kTopic, nullptr);
  store_.interrupt();
}

void ModeControl::set(const std::string& route, std::optional<gateway::Mode> mode, Switched done) {
  gateway::ModeSwitches wanted = switches_;
  wanted.set(route, mode, configured_routes(gateway_), wall_now());
  adopt(std::move(wanted));
  has_unstored_switch_ = true;
  synchronise_at_ = {};
  const keyset::FeedStatus feed = registry_.feed_status();
  if (!feed.in_use) return done({}, false);
  if (is_down(feed)) return done({false, store_failure_ = feed.why_not}, false);
  synchronise([this, done = std::move(done)](const std::string& failure) {
    if (is_down(registry_.feed_status()) && !failure.empty()) return done({false, failure}, false);
    announce([done, failure](const keyset::Delivery& delivery) {
      done({delivery.everywhere, delivery.everywhere ? failure : delivery.failure}, failure.empty());
    });
  });
}

void ModeControl::note_new_config() {
  adopt(switches_);
  announce_at_ = {};
}

void ModeControl::when_loaded(std::function<void()> done) {
  if (is_loaded_) return done();
  on_loaded_ = std::move(done);
}

ModeReport ModeControl::report() const {
  ModeReport report{.replica = name_, .switches = switches_, .others = others_};
  if (registry_.feed_status().in_use) {
    if (has_unstored_switch_) report.why_not_stored = store_failure_;
  } else if (std::ranges::any_of(switches_.by_route, [](const auto& entry) { return !entry.second.is_lifted(); })) {
    report.why_not_stored = "no route uses the change feed";
  }
  return report;
}

void ModeControl::tick() {
  const Instant now = steady_now();
  const keyset::FeedStatus feed = registry_.feed_status();
  // Announcements may have been missed meanwhile, in both directions.
  if (std::exchange(failed_polls_, feed.failed_polls) != feed.failed_polls) {
    announce_at_ = {};
    if (feed.up || !feed.is_setup_fault) synchronise_at_ = {};
  }
  if (!feed.in_use) note_loaded();
  if (now >= synchronise_at_ && (feed.up || feed.is_setup_fault)) synchronise([](const std::string&) {});
  if (now >= announce_at_ && feed.up) announce([](const keyset::Delivery&) {});
  std::erase_if(others_, [&](const auto& entry) { return now - entry.second.heard > kForgetAfter; });
  timer_.expire_after(is_loaded_ ? 500ms : 20ms);
}

void ModeControl::note_loaded() {
  is_loaded_ = true;
  if (on_loaded_) std::exchange(on_loaded_, nullptr)();
}

void ModeControl::adopt(gateway::ModeSwitches switches) {
  const std::vector<gateway::RouteSettings> routes = configured_routes(gateway_);
  const gateway::ModeSwitches given = switches;
  switches.end_raises_of_changed(routes);
  if (switches != given) synchronise_at_ = {};
  if (switches == switches_) return;
  for (const gateway::RouteSettings& route : routes) {
    const gateway::Mode mode = switches.mode_of(route);
    if (mode != switches_.mode_of(route)) log::warning("route {} is switched to mode {}", route.name, name_of(mode));
  }
  switches_ = std::move(switches);
  gateway_.switch_modes(switches_);
  announce_at_ = {};
}

void ModeControl::merge(const gateway::ModeSwitches& others) {
  gateway::ModeSwitches merged = switches_;
  merged.merge(others);
  if (merged != switches_) adopt(std::move(merged));
}

void ModeControl::synchronise(std::function<void(const std::string&)> done) {
  synchronise_at_ = kNever;
  store_thread_.post([this, merged = switches_, sent = switches_, done = std::move(done)]() mutable {
    std::string failure;
    bool is_outage = false;
    const auto merge_into = [&](const std::string& stored) {
      merged.merge(decode_switches(stored));
      return encode(merged);
    };
    try {
      store_.update(merge_into, kStoreTimeout);
    } catch (const postgres::Outage& outage) {
      failure = outage.what();
      is_outage = true;
    } catch (const SetupError& fault) {
      failure = fmt::format("{}; run \"bloomgate install\"", fault.what());
    }
    loop_.post([=, this] {
      store_failure_ = failure;
      if (!failure.empty()) synchronise_at_ = steady_now() + (is_outage ? 500ms : kRetryAfter);
      if (failure.empty() && sent == switches_) has_unstored_switch_ = false;
      if (has_unstored_switch_ && failure.empty()) synchronise_at_ = {};
      merge(merged);
      if (!is_outage) note_loaded();
      done(failure);
    });
  });
}

void ModeControl::announce(std::function<void(const keyset::Delivery&)> done) {
  announce_at_ = others_.empty() ? kNever : steady_now() + kAnnounceEvery;
  Announcement own{.replica = name_, .switches = switches_};
  for (const gateway::RouteStatus& route : gateway_.status().routes) own.modes[route.settings.name] = route.mode;
  registry_.broadcast(kTopic, encode(own), [this, done = std::move(done)](const keyset::Delivery& delivery) {
    loop_.post([this, done, delivery] {
      if (!delivery.everywhere) announce_at_ = std::min(announce_at_, steady_now() + kRetryAfter);
      done(delivery);
    });
  });
}

void ModeControl::hear(const Announcement& announcement) {
  merge(announcement.switches);
  if (announcement.replica == name_) return;
  const bool is_new =
      others_.insert_or_assign(announcement.replica, OtherReplica{steady_now(), announcement.modes}).second;
  if (is_new) announce_at_ = {};
}

}  // namespace bloomgate::admin
