#include "keyset/build/builder.hpp"

#include <algorithm>
#include <future>
#include <utility>

#include "base/log.hpp"

namespace bloomgate::keyset {
namespace {

constexpr std::size_t kKeptSample = 16;
constexpr Duration kProgressInterval = 2s;
constexpr Duration kReplayTimeout = 2min;
constexpr Duration kSwapTimeout = 3s;  // a finished load is worth a wait for the feed
constexpr int kMaxSwapRounds = 20;
constexpr Duration kUploadClaim = 1min;
constexpr Duration kScanClaim = 20min;

}  // namespace

Builder::Builder(const Context& context, KeySet& key_set, Progress& progress, Verification& report)
    : context_(context),
      key_set_(key_set),
      progress_(progress),
      report_(report),
      request_{.sources = key_set.sources, .has_feed = key_set.spec.has_feed},
      loader_(context.options.connection_string),
      feed_(context.options.connection_string),
      on_retirement_(key_set.retired.get_token(), Interrupt{this}) {}

void Builder::Interrupt::operator()() const {
  builder->loader_.interrupt();
  builder->feed_.interrupt();
}

void Builder::load_from_table() {
  prepare();
  scan();
}

void Builder::load_quickly() {
  prepare();
  if (!try_shared(WallTime::min())) scan();
}

bool Builder::load_nightly(WallTime night) {
  prepare();
  bool is_my_turn = true;
  try {
    // Before looking for a copy, or one that is finished in between would be scanned again.
    is_my_turn = !shared_ || shared_->claim(kScanClaim);
  } catch (const SharingError&) {
    shared_.reset();
  }
  if (try_shared(night)) return true;
  if (is_my_turn) scan();
  return is_my_turn;
}

void Builder::catch_up_after_overflow() {
  swap_in(key_set_.view.get()->build, false);
}

void Builder::refresh_shared_copy() {
  const postgres::Cursor now = prepare();
  if (!shared_->claim(kUploadClaim)) return;
  const auto manifest = shared_->manifest();
  if (!manifest || manifest->cursor.clock > now.clock) return;
  if (wall_now() - manifest->upload_time() < refresh_interval(context_.options) / 2) return;
  if (manifest->fingerprints != key_set_.view.get()->build->fingerprints) return;
  // The live filter is being written, so it cannot be copied as of any one cursor.
  const auto build = shared_->download(*manifest);
  replay(*build, now);
  shared_->upload(*build);
}

// Has the poller see the table first, so that what it later finds changed has changed since the load began.
postgres::Cursor Builder::prepare() {
  postgres::Cursor cursor;
  if (!key_set_.spec.has_feed) return cursor;
  context_.poller.after_poll([&](Follower& follower) {
    follower.require_loadable(key_set_);
    cursor = follower.cursor();
  });
  if (context_.redis) shared_.emplace(*context_.redis, key_set_, cursor.epoch, context_.options.log_retention);
  return cursor;
}

bool Builder::try_shared(WallTime scanned_since) {
  if (!shared_) return false;
  std::optional<Manifest> manifest;
  try {
    manifest = shared_->manifest();
  } catch (const SharingError& error) {
    log::info("{}: cannot look for a shared filter: {}", key_set_.name(), error.what());
    shared_.reset();
  }
  if (!manifest || manifest->scan_time() < scanned_since) return false;
  try {
    adopt(*manifest);
    return true;
  } catch (const std::exception& error) {
    log::warning("{}: the shared filter will not be used: {}", key_set_.name(), error.what());
    return false;
  }
}

void Builder::scan() {
  const Instant begun = steady_now();
  const WallTime scanned_at = context_.options.wall_clock();
  Instant next_line = begun + kProgressInterval;
  std::shared_ptr<Build> build;
  const auto on_census = [&](const postgres::Census& census) {
    const std::uint64_t capacity = Build::capacity_for(census.rows);
    build = std::make_shared<Build>(Build::shape_for(key_set_.spec, capacity), capacity);
    progress_.expected = census.rows;
    if (key_set_.spec.has_feed) log::info("{}: loading {} keys", key_set_.name(), census.rows);
  };
  const auto on_keys = [&](std::span<const std::string_view> keys) {
    build->filter.add(keys);
    build->gained.add(keys.size());
    progress_.loaded.store(build->rows(), std::memory_order_relaxed);
    if (const Instant now = steady_now(); now >= next_line) {
      log::info("{}: loaded {} of {} keys", key_set_.name(), build->rows(), progress_.expected.load());
      next_line = now + kProgressInterval;
    }
  };
  const postgres::Census census = loader_.load(request_, on_census, on_keys);

  build->begun = begun;
  build->scanned_at = scanned_at;
  build->cursor = census.cursor;
  build->epoch = census.cursor.epoch;
  build->scan_clock = census.cursor.clock;
  build->fingerprints = census.fingerprints;
  verify(*build, census);
  context_.keep(build);
  if (key_set_.spec.has_feed) {
    swap_in(build, shared_.has_value());
  } else {
    key_set_.view.set(std::make_shared<FilterView>(FilterView{build, FilterState::trusted, {}, build->key_types}));
  }
}

void Builder::adopt(const Manifest& manifest) {
  auto download = std::async(std::launch::async, [&] { return shared_->download(manifest); });
  const postgres::Census census = loader_.census(request_);
  const std::shared_ptr<Build> build = download.get();
  if (build->epoch != census.cursor.epoch || build->fingerprints != census.fingerprints ||
      build->cursor.clock > census.cursor.clock) {
    throw SharingError("the table has changed since it was made");
  }
  // The count that is checked is the copy's own plus the log's, so it differs if either has lost rows.
  replay(*build, census.cursor);
  verify(*build, census);
  if (build->is_overfull(key_set_.spec.false_positive_rate)) throw SharingError("the table has outgrown it");
  context_.keep(build);
  swap_in(build, false);
  report_.from_shared = true;
}

void Builder::verify(Build& build, const postgres::Census& census) {
  report_.rows_counted = census.rows;
  report_.keys_loaded = build.rows();
  report_.keys_sampled = census.sample.size();
  report_.samples_missing =
      std::ranges::count_if(census.sample, [&](const std::string& key) { return !build.filter.may_contain(key); });
  if (report_.keys_loaded != report_.rows_counted) {
    throw VerificationError(
        fmt::format("{} keys were loaded, but count(*) gives {}", report_.keys_loaded, report_.rows_counted));
  }
  if (report_.samples_missing != 0) {
    throw VerificationError(
        fmt::format("the filter lacks {} of {} sampled keys", report_.samples_missing, report_.keys_sampled));
  }
  build.verified_clock = census.cursor.clock;
  build.key_types = census.key_types;
  const auto kept = std::span(census.sample).first(std::min(kKeptSample, census.sample.size()));
  build.sample.assign(kept.begin(), kept.end());
}

void Builder::replay(Build& build, const postgres::Cursor& to) {
  const postgres::Cursor from = std::exchange(build.cursor, {});
  const auto pass = [&](const postgres::Feed::ChangeHandler& on_change) {
    for (const auto& source : key_set_.sources) {
      const postgres::LogState log = feed_.replay(source, from, to, on_change, kReplayTimeout);
      if (log.epoch != from.epoch || log.horizon > from.clock) {
        throw postgres::Outage("the log no longer holds all changes since the filter was loaded");
      }
    }
  };
  if (from.clock != to.clock) {
    if (key_set_.spec.filter == FilterKind::plain) {
      pass([&](std::string_view key, int count) { build.apply(key, count); });
    } else {
      pass([&](std::string_view key, int count) { build.apply(key, std::max(count, 0)); });
      pass([&](std::string_view key, int count) { build.apply(key, std::min(count, 0)); });
    }
  }
  build.cursor = to;
}

void Builder::share(const Build& build) {
  try {
    if (shared_->claim(kUploadClaim)) shared_->upload(build);
  } catch (const SharingError& error) {
    log::info("{}: the filter was not shared: {}", key_set_.name(), error.what());
  }
}

void Builder::swap_in(const std::shared_ptr<Build>& build, bool is_to_be_shared) {
  for (int round = 0; round < kMaxSwapRounds; ++round) {
    postgres::Cursor held_from;
    context_.poller.after_poll([&](Follower& follower) { held_from = follower.hold_changes(key_set_, *build); },
                               kSwapTimeout);
    replay(*build, held_from);
    // Only now has the poller vouched for it, and afterwards it is never still.
    if (is_to_be_shared && round == 0) share(*build);
    bool swapped = false;
    context_.poller.after_poll([&](Follower& follower) { swapped = follower.swap_in(key_set_, build); }, kSwapTimeout);
    if (swapped) return;
  }
  throw postgres::Outage("the table changes faster than the filter can catch up");
}

}  // namespace bloomgate::keyset
