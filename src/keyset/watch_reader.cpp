#include "keyset/watch_reader.hpp"

#include <algorithm>
#include <array>

#include "keyset/key_set.hpp"
#include "keyset/lookups.hpp"
#include "keyset/read_set.hpp"

namespace bloomgate::keyset {
namespace {

using Pool = postgres::LookupPool;

Lookup lookup_from(postgres::LookupResult result) {
  using Status = postgres::LookupResult::Status;
  switch (result.status) {
    case Status::found:
      return {Lookup::Result::found, std::move(result.text), ReadSet::encode(result.joins)};
    case Status::absent:
      return {Lookup::Result::absent, {}, ReadSet::encode(result.joins)};
    case Status::overloaded:
      return {Lookup::Result::overloaded};
    case Status::failed:
      break;
  }
  return {Lookup::Result::failed};
}

}  // namespace

struct WatchReader::Impl {
  Impl(std::shared_ptr<Watch> held, net::Loop& own_loop)
      : watch(std::move(held)),
        key_set(*watch->key_set),
        loop(own_loop),
        filter_view(key_set.view),
        change_view(watch->changes),
        executor(std::make_shared<Pool::Executor>([&own_loop](Pool::Task task) { own_loop.post(std::move(task)); })) {}

  const Build* latest_build() { return filter_view.get()->build.get(); }

  const filter::Filter* trusted_filter(Instant now) {
    const FilterView& view = *filter_view.get();
    if (view.state != FilterState::trusted) return nullptr;
    if (!key_set.spec.has_feed && now - view.build->begun > key_set.spec.max_age_without_feed) return nullptr;
    return &view.build->filter;
  }

  // Here and below, `When` is a clock or an instant. A table with no change since then costs no look at the index.
  template <class When>
  bool key_changed(const ChangeView& changes, std::size_t sources, std::string_view key, When when) const {
    for (std::size_t i = 0; i < sources; ++i) {
      const SourceHistory& history = *changes.histories[i];
      if (history.floor.is_after(when)) return true;
      if (!history.latest.is_after(when) || (i >= first_dependency && depends_on[i - first_dependency].is_join()))
        continue;
      if (changes.change_index->is_touched_after(history, hash64(key), when)) return true;
    }
    return false;
  }

  // The tables' floors are left to key_changed().
  template <class When>
  bool read_set_changed(const ChangeView& changes, std::string_view read_set, When when) const {
    constexpr std::size_t kAhead = 8;
    const ChangeIndex& index = *changes.change_index;
    ReadSet joins(read_set);
    for (ReadSet::Join join; joins.next(join);) {
      if (join.place >= depends_on.size()) return true;
      const SourceHistory& history = *changes.histories[first_dependency + join.place];
      if (!history.latest.is_after(when)) continue;
      if (join.is_whole_table) return true;
      for (std::size_t i = 0, fetched = 1; i < join.size(); ++i) {
        for (; fetched < std::min(join.size(), i + kAhead); ++fetched) index.prefetch(history, join[fetched]);
        if (index.is_touched_after(history, join[i], when)) return true;
      }
    }
    return false;
  }

  template <class When>
  bool changed(const ChangeView& changes, std::string_view key, std::string_view read_set, When when) const {
    return key_changed(changes, changes.histories.size(), key, when) || read_set_changed(changes, read_set, when);
  }

  const std::shared_ptr<Watch> watch;
  const KeySet& key_set;
  const std::size_t first_dependency = key_set.sources.size();  // among the sources
  const std::span<const postgres::Dependency> depends_on = watch->lookup_spec->depends_on;
  net::Loop& loop;
  Published<FilterView>::Reader filter_view;
  Published<ChangeView>::Reader change_view;
  const std::shared_ptr<const Pool::Executor> executor;
  const std::uint64_t lineage_without_feed = id_of(key_set.spec.source);
};

WatchReader::WatchReader(std::shared_ptr<Watch> watch, net::Loop& loop)
    : impl_(std::make_unique<Impl>(std::move(watch), loop)) {}

WatchReader::~WatchReader() = default;

std::span<const postgres::KeyType> WatchReader::key_types() {
  return impl_->filter_view.get()->key_types;
}

void WatchReader::prefetch(std::string_view key) {
  if (const Build* build = impl_->latest_build()) build->filter.prefetch(key);
}

Presence WatchReader::presence(std::string_view key, Instant now) {
  const filter::Filter* filter = impl_->trusted_filter(now);
  if (filter == nullptr) return Presence::unknown;
  return filter->may_contain(key) ? Presence::maybe : Presence::absent;
}

void WatchReader::presence(std::span<const std::string_view> keys, Instant now, std::span<Presence> results) {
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

bool WatchReader::last_filter_lacks(std::string_view key) {
  const Build* build = impl_->latest_build();
  return build != nullptr && !build->filter.may_contain(key);
}

cache::Stamp WatchReader::stamp() {
  if (!impl_->key_set.spec.has_feed) return {impl_->lineage_without_feed, wall_ticks()};
  const ChangeView& changes = *impl_->change_view.get();
  if (changes.lineage == 0) return {};
  return {changes.lineage, changes.change_index->clock()};
}

bool WatchReader::is_current(const cache::Stamp& stamp, std::string_view key) {
  if (!impl_->key_set.spec.has_feed) {
    return stamp.lineage == impl_->lineage_without_feed && !impl_->key_set.purged.is_after(stamp.clock);
  }
  const ChangeView& changes = *impl_->change_view.get();
  if (changes.lineage == 0 || stamp.lineage != changes.lineage) return false;
  // First, since lowering this is what publishes the marks from the retained log.
  for (const auto& history : changes.histories) {
    if (stamp.clock < history->blind_until.load(std::memory_order_acquire)) return false;
  }
  if (stamp.read_set.empty()) return !impl_->changed(changes, key, {}, stamp.clock);

  // Many rows are looked at once for each poll at most, and only in the tables that it found changed.
  const std::uint64_t now = changes.change_index->clock();
  const std::uint64_t confirmed = std::max(stamp.clock, stamp.confirmed.value());
  if (impl_->changed(changes, key, stamp.read_set, confirmed)) return false;
  if (now > confirmed) stamp.confirmed.set(now);
  return true;
}

bool WatchReader::changed_since(std::string_view key, Instant since, std::string_view read_set) {
  if (!impl_->key_set.spec.has_feed) return impl_->key_set.purged.is_after(since);
  const ChangeView& changes = *impl_->change_view.get();
  const auto is_unread = [since](const auto& history) { return history->first_seen > since && history->reading_log; };
  return changes.lineage == 0 || std::ranges::any_of(changes.histories, is_unread) ||
         impl_->changed(changes, key, read_set, since);
}

std::uint64_t WatchReader::filter_generation() {
  const Build* build = impl_->latest_build();
  return build == nullptr ? 0 : build->generation;
}

bool WatchReader::touched_since_load(std::string_view key) {
  const Build* build = impl_->latest_build();
  const ChangeView& changes = *impl_->change_view.get();
  if (build == nullptr || !changes.change_index || changes.change_index->epoch() != build->epoch) return true;
  return impl_->key_changed(changes, impl_->first_dependency, key, build->scan_clock);
}

std::vector<std::string> WatchReader::sample_keys() {
  const Build* build = impl_->latest_build();
  return build == nullptr ? std::vector<std::string>{} : build->sample;
}

void WatchReader::look_up(std::string key, std::function<void(Lookup)> done) {
  const bool sent = impl_->watch->lookups->with_pool([&](Pool& pool) {
    pool.look_up(impl_->watch->lookup_spec, std::move(key), impl_->executor,
                 [done = std::move(done)](postgres::LookupResult result) { done(lookup_from(std::move(result))); });
  });
  if (!sent) impl_->loop.post([done = std::move(done)] { done({}); });
}

void WatchReader::look_up_all(std::vector<std::string> keys, std::function<void(std::vector<Lookup>)> done) {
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

void WatchReader::list_keys(std::string query, std::size_t limit,
                            std::function<void(std::vector<std::string> keys, std::string failure)> done) {
  const bool sent = impl_->watch->lookups->with_pool(
      [&](Pool& pool) { pool.list_keys(std::move(query), limit, impl_->executor, std::move(done)); });
  if (!sent) impl_->loop.post([done = std::move(done)] { done({}, "the gateway is stopping"); });
}

void WatchReader::refresh() {
  impl_->filter_view.get();
  impl_->change_view.get();
}

}  // namespace bloomgate::keyset
