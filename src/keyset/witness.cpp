#include "keyset/witness.hpp"

#include <algorithm>
#include <array>

#include "keyset/key_set.hpp"
#include "keyset/lookups.hpp"

namespace bloomgate::keyset {
namespace {

using Pool = postgres::LookupPool;

Lookup lookup_from(postgres::LookupResult result) {
  using Status = postgres::LookupResult::Status;
  switch (result.status) {
    case Status::found:
      return {Lookup::Result::found, std::move(result.text)};
    case Status::absent:
      return {Lookup::Result::absent};
    case Status::overloaded:
      return {Lookup::Result::overloaded};
    case Status::failed:
      break;
  }
  return {Lookup::Result::failed};
}

}  // namespace

struct Witness::Impl {
  Impl(std::shared_ptr<Watch> held, net::Loop& own_loop)
      : watch(std::move(held)),
        key_set(*watch->key_set),
        loop(own_loop),
        filter_view(key_set.view),
        history_view(watch->history),
        executor(std::make_shared<Pool::Executor>([&own_loop](Pool::Task task) { own_loop.post(std::move(task)); })) {}

  const Build* latest_build() { return filter_view.get()->build.get(); }

  const filter::Filter* trusted_filter(Instant now) {
    const FilterView& view = *filter_view.get();
    if (view.need != Need::nothing) return nullptr;
    if (!key_set.spec.has_feed && now - view.build->begun > key_set.spec.max_age_without_feed) return nullptr;
    return &view.build->filter;
  }

  // `When` is a clock or an instant.
  template <class When>
  static bool touched_after(const Ledger& ledger, std::span<const std::shared_ptr<Trail>> trails, std::string_view key,
                            When when) {
    const std::uint64_t hash = ledger.hash(key);
    return std::ranges::any_of(trails, [&](const auto& trail) {
      return trail->floor.is_after(when) || ledger.mark(*trail, hash).is_after(when);
    });
  }

  const std::shared_ptr<Watch> watch;
  const KeySet& key_set;
  net::Loop& loop;
  Published<FilterView>::Reader filter_view;
  Published<HistoryView>::Reader history_view;
  const std::shared_ptr<const Pool::Executor> executor;
  const std::uint64_t lineage_without_feed = id_of(key_set.spec.source);
};

Witness::Witness(std::shared_ptr<Watch> watch, net::Loop& loop)
    : impl_(std::make_unique<Impl>(std::move(watch), loop)) {}

Witness::~Witness() = default;

std::span<const postgres::KeyType> Witness::key_types() {
  return impl_->filter_view.get()->key_types;
}

void Witness::prefetch(std::string_view key) {
  if (const Build* build = impl_->latest_build()) build->filter.prefetch(key);
}

Presence Witness::presence(std::string_view key, Instant now) {
  const filter::Filter* filter = impl_->trusted_filter(now);
  if (filter == nullptr) return Presence::unknown;
  return filter->may_contain(key) ? Presence::maybe : Presence::absent;
}

void Witness::presence(std::span<const std::string_view> keys, Instant now, std::span<Presence> results) {
  const filter::Filter* filter = impl_->trusted_filter(now);
  if (filter == nullptr) {
    std::ranges::fill(results, Presence::unknown);
    return;
  }
  std::array<bool, 1024> passed{};
  for (std::size_t done = 0; done < keys.size(); done += passed.size()) {
    const auto part = keys.subspan(done, std::min(passed.size(), keys.size() - done));
    filter->may_contain(part, passed);
    for (std::size_t i = 0; i < part.size(); ++i) results[done + i] = passed[i] ? Presence::maybe : Presence::absent;
  }
}

bool Witness::last_filter_lacks(std::string_view key) {
  const Build* build = impl_->latest_build();
  return build != nullptr && !build->filter.may_contain(key);
}

cache::Stamp Witness::stamp() {
  if (!impl_->key_set.spec.has_feed) return {impl_->lineage_without_feed, wall_ticks()};
  const HistoryView& history = *impl_->history_view.get();
  if (history.lineage == 0) return {};
  return {history.lineage, history.ledger->clock()};
}

bool Witness::is_current(const cache::Stamp& stamp, std::string_view key) {
  if (!impl_->key_set.spec.has_feed) {
    return stamp.lineage == impl_->lineage_without_feed && !impl_->key_set.purged.is_after(stamp.clock);
  }
  const HistoryView& history = *impl_->history_view.get();
  if (history.lineage == 0 || stamp.lineage != history.lineage) return false;
  // First, since lowering this is what publishes the marks from the retained log.
  for (const auto& trail : history.trails) {
    if (stamp.clock < trail->blind_until.load(std::memory_order_acquire)) return false;
  }
  return !Impl::touched_after(*history.ledger, history.trails, key, stamp.clock);
}

bool Witness::changed_since(std::string_view key, Instant since) {
  if (!impl_->key_set.spec.has_feed) return impl_->key_set.purged.is_after(since);
  const HistoryView& history = *impl_->history_view.get();
  const auto is_unread = [since](const auto& trail) { return trail->first_seen > since && trail->reading_log; };
  return history.lineage == 0 || std::ranges::any_of(history.trails, is_unread) ||
         Impl::touched_after(*history.ledger, history.trails, key, since);
}

std::uint64_t Witness::filter_generation() {
  const Build* build = impl_->latest_build();
  return build == nullptr ? 0 : build->generation;
}

bool Witness::touched_since_load(std::string_view key) {
  const Build* build = impl_->latest_build();
  const HistoryView& history = *impl_->history_view.get();
  if (build == nullptr || !history.ledger || history.ledger->epoch() != build->epoch) return true;
  const auto own_trails = std::span(history.trails).first(impl_->key_set.sources.size());
  return Impl::touched_after(*history.ledger, own_trails, key, build->scan_clock);
}

std::vector<std::string> Witness::sample_keys() {
  const Build* build = impl_->latest_build();
  return build == nullptr ? std::vector<std::string>{} : build->sample;
}

void Witness::look_up(std::string key, std::function<void(Lookup)> done) {
  const bool sent = impl_->watch->lookups->with_pool([&](Pool& pool) {
    pool.look_up(impl_->watch->lookup_spec, std::move(key), impl_->executor,
                 [done = std::move(done)](postgres::LookupResult result) { done(lookup_from(std::move(result))); });
  });
  if (!sent) impl_->loop.post([done = std::move(done)] { done({}); });
}

void Witness::look_up_all(std::vector<std::string> keys, std::function<void(std::vector<Lookup>)> done) {
  struct Gathering {
    std::vector<Lookup> results;
    std::size_t missing;
    std::function<void(std::vector<Lookup>)> done;
  };
  const auto all =
      std::make_shared<Gathering>(Gathering{std::vector<Lookup>(keys.size()), keys.size(), std::move(done)});
  if (keys.empty()) impl_->loop.post([all] { all->done({}); });
  for (std::size_t i = 0; i < keys.size(); ++i) {
    look_up(std::move(keys[i]), [all, i](Lookup result) {
      all->results[i] = std::move(result);
      if (--all->missing == 0) all->done(std::move(all->results));
    });
  }
}

void Witness::list_keys(std::string query, std::size_t limit,
                        std::function<void(std::vector<std::string> keys, std::string failure)> done) {
  const bool sent = impl_->watch->lookups->with_pool(
      [&](Pool& pool) { pool.list_keys(std::move(query), limit, impl_->executor, std::move(done)); });
  if (!sent) impl_->loop.post([done = std::move(done)] { done({}, "the gateway is stopping"); });
}

void Witness::refresh() {
  impl_->filter_view.get();
  impl_->history_view.get();
}

}  // namespace bloomgate::keyset
