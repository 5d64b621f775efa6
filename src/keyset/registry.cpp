#include "keyset/registry.hpp"

#include <algorithm>

#include "keyset/build/scheduler.hpp"
#include "keyset/commands/command_bus.hpp"
#include "keyset/fence/poller.hpp"
#include "keyset/follow/log_keeper.hpp"
#include "keyset/lookups.hpp"
#include "keyset/watch_list.hpp"

namespace bloomgate::keyset {
namespace {

std::uint64_t target_of(const std::shared_ptr<Watch>& watch) {
  return watch ? id_of(watch->sources.front()) : Command::kEverything;
}

// A replica is of little use while it would still miss on everything that Redis holds.
bool has_loaded(const Watch& watch) {
  const auto changes = watch.changes.get();
  if (watch.key_set->spec.has_key() ? !watch.key_set->view.get()->build : !changes->change_index) return false;
  return std::ranges::none_of(changes->histories, [](const auto& history) { return history->reading_log.load(); });
}

void describe_filter(const Build& build, WatchStatus& status) {
  const filter::Usage usage = build.filter.usage();
  status.keys = build.rows();
  status.capacity = build.capacity;
  status.bytes = build.filter.bytes().size();
  status.fill = usage.fill;
  status.estimated_false_positive_rate = usage.false_positive_rate;
}

std::string why_not_protecting(const KeySetSpec& spec, const FilterView& view, const FeedStatus& feed,
                               const std::optional<Verification>& last_report) {
  if (spec.has_feed && !feed.up) return "the change feed is down: " + feed.why_not;
  if (!spec.has_key()) return {};
  if (view.state == FilterState::blocked && !view.why.empty()) return view.why;
  std::string why = view.why;
  if (!view.build) {
    why = "the filter has not been loaded yet";
  } else if (!spec.has_feed && steady_now() - view.build->begun > spec.max_age_without_feed) {
    why = "the filter is older than max_staleness_ms";
  }
  if (!why.empty() && last_report && !last_report->passed) why += "; the last load failed: " + last_report->failure;
  return why;
}

}  // namespace

// The poller calls no hook before the first watch, by when all of these exist.
struct Registry::Impl {
  Impl(const RegistryOptions& options, const std::optional<redis::Options>& redis)
      : lookups(std::make_shared<Lookups>(
            postgres::LookupPool::Options{options.connection_string, options.lookup_connections,
                                          options.max_queued_lookups, options.lookup_timeout})),
        log_keeper(options),
        poller(options,
               {[this](Attachment attachment) { log_keeper.read_past(std::move(attachment)); },
                [this](const Command& command) { command_bus.receive(command); }},
               [this] { scheduler.wake(); }),
        scheduler(options, redis, poller),
        watch_list(std::make_shared<WatchList>(
            lookups, WatchList::Hooks{[this](std::shared_ptr<KeySet> key_set) { scheduler.add(std::move(key_set)); },
                                      [this](const Watches& watches) { poller.follow(watches); }})),
        command_bus(options, *watch_list, poller, scheduler) {
    log_keeper.start([this] { return poller.status(); });
  }

  std::shared_ptr<Lookups> lookups;
  LogKeeper log_keeper;
  Poller poller;
  Scheduler scheduler;
  std::shared_ptr<WatchList> watch_list;
  CommandBus command_bus;
  std::once_flag stopped;
};

Registry::Registry(const RegistryOptions& options, const std::optional<redis::Options>& redis)
    : impl_(std::make_unique<Impl>(options, redis)) {}

Registry::~Registry() {
  stop();
}

void Registry::stop() {
  std::call_once(impl_->stopped, [this] {
    impl_->watch_list->close();
    for (const auto& watch : impl_->watch_list->watches()) watch->key_set->retired.request_stop();
    // First, since the others may be waiting for a poll.
    impl_->poller.stop();
    impl_->command_bus.stop();
    impl_->scheduler.stop();
    impl_->log_keeper.stop();
    impl_->lookups->close();
  });
}

std::shared_ptr<Watch> Registry::watch(const WatchSpec& spec) {
  return impl_->watch_list->add(spec);
}

WatchStatus Registry::status(const Watch& watch) const {
  const KeySet& key_set = *watch.key_set;
  const KeySetSpec& spec = key_set.spec;
  WatchStatus status{.loaded_once = has_loaded(watch), .kind = spec.filter};
  status.target_false_positive_rate = spec.false_positive_rate;
  impl_->scheduler.describe(key_set, status);

  const auto view = key_set.view.get();
  const FeedStatus feed = impl_->poller.status();
  status.key_types = view->key_types;
  status.why_not = why_not_protecting(spec, *view, feed, status.last_verification);
  if (view->build) describe_filter(*view->build, status);
  if (view->build || (!spec.has_key() && status.loaded_once)) {
    status.state = status.why_not.empty() ? State::protecting : State::distrusted;
  }

  if (spec.has_feed && feed.is_setup_fault) {
    status.setup_fault = feed.why_not;
  } else if (const auto changes = watch.changes.get(); !changes->setup_fault.empty()) {
    status.setup_fault = changes->setup_fault;
  }
  return status;
}

FeedStatus Registry::feed_status() const {
  FeedStatus status = impl_->poller.status();
  const postgres::LogSize size = impl_->log_keeper.size();
  status.log_rows = size.estimated_rows;
  status.log_bytes = size.bytes;
  return status;
}

bool Registry::ready() const {
  return std::ranges::all_of(impl_->watch_list->watches(), [](const auto& watch) { return has_loaded(*watch); });
}

void Registry::rebuild(const std::shared_ptr<Watch>& watch, Rebuilt done) {
  impl_->command_bus.rebuild(target_of(watch), std::move(done));
}

void Registry::purge(const std::shared_ptr<Watch>& watch, std::optional<std::string> key, Delivered done) {
  impl_->command_bus.purge(target_of(watch), std::move(key), std::move(done));
}

void Registry::broadcast(const std::string& topic, std::string text, Delivered done) {
  impl_->command_bus.broadcast(topic, std::move(text), std::move(done));
}

void Registry::on_broadcast(const std::string& topic, std::function<void(const std::string& text)> handler) {
  impl_->command_bus.on_broadcast(topic, std::move(handler));
}

std::shared_ptr<PollBoard> Registry::poll_board() const {
  return impl_->poller.board();
}

}  // namespace bloomgate::keyset
