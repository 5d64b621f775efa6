#include "keyset/follow/follower.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "base/hash.hpp"
#include "base/log.hpp"

namespace bloomgate::keyset {
namespace {

constexpr std::size_t kMaxHeldChanges = postgres::Feed::kMaxChangesPerPoll;

std::uint64_t mix(std::uint64_t hash, std::uint64_t value) {
  return hash64(std::to_string(value), hash);
}

void publish(KeySet& key_set, const FilterView& view) {
  key_set.view.set(std::make_shared<FilterView>(view));
}

}  // namespace

void Follower::follow(const Watches& watches) {
  watches_.clear();
  std::set<postgres::Source> sources;
  for (const auto& watch : watches) {
    if (!watch->key_set->spec.has_feed) continue;
    watches_.push_back(watch);
    sources.insert(watch->sources.begin(), watch->sources.end());
  }
  sources_.assign(sources.begin(), sources.end());
  watches_changed_ = true;
  if (!sources_.empty()) return;
  drop_unwatched();
  change_index_.reset();
  cursor_ = {};
  problem_.clear();
}

// Done only once a poll has succeeded, so that a table is kept for exactly as long as its changes keep coming.
void Follower::drop_unwatched() {
  std::erase_if(key_sets_, [&](const auto& entry) {
    return std::ranges::none_of(watches_, [&](const auto& watch) { return watch->key_set.get() == entry.first; });
  });
  std::erase_if(tables_, [&](const auto& entry) { return !std::ranges::binary_search(sources_, entry.first); });
}

void Follower::apply(const postgres::Poll& poll, Instant now) {
  try {
    if (is_torn_) start_afresh();
    take_in(poll, now);
  } catch (...) {
    is_torn_ = true;
    throw;
  }
}

// Part of a poll may be missing from any filter, or may be applied twice. So all is as new: filters are loaded again,
// and the retained log is read again.
void Follower::start_afresh() {
  for (const auto& watch : watches_) {
    FilterView view = *watch->key_set->view.get();
    view.state = FilterState::needs_load;
    view.why = "a poll failed halfway";
    publish(*watch->key_set, view);
  }
  key_sets_.clear();
  tables_.clear();
  cursor_ = {};
  watches_changed_ = true;
  is_torn_ = false;
}

void Follower::take_in(const postgres::Poll& poll, Instant now) {
  if (std::exchange(watches_changed_, false)) {
    drop_unwatched();
    for (std::size_t i = 0; i < sources_.size(); ++i) tables_[sources_[i]].index = i;
    for (const auto& watch : watches_) {
      if (!watch->key_set->spec.has_key()) continue;
      Followed& followed = key_sets_[watch->key_set.get()];
      if (followed.key_set) continue;
      followed.key_set = watch->key_set;
      followed.view = *watch->key_set->view.get();
      for (const auto& source : watch->key_set->sources) followed.tables.push_back(&tables_.at(source));
    }
    views_outdated_ = true;
  }

  std::string_view gap;
  if (poll.moved) {
    gap = gap_before(poll);
    if (poll.cursor.epoch != cursor_.epoch) change_index_ = std::make_shared<ChangeIndex>(poll.cursor.epoch);
    problem_ = poll.problem;
    for (auto& [source, table] : tables_) {
      if (!poll.states.empty()) observe(source, table, poll, !gap.empty(), now);
      mark_touched(source, table, poll, now);
    }
    // Before any filter is written, since one that may lack rows must not be mistaken for one that only lags.
    if (views_outdated_) {
      for (auto& [key_set, followed] : key_sets_) judge(followed, gap);
    }
    for (auto& [key_set, followed] : key_sets_) update_filter(followed, poll);
    cursor_ = poll.cursor;
    for (const auto& message : poll.messages) {
      const auto command = Command::decode(message);
      if (!command) continue;
      if (command->is_purge()) purge(*command, now);
      hooks_.on_command(*command);
    }
    change_index_->advance(cursor_.clock);
  } else if (views_outdated_) {
    for (auto& [key_set, followed] : key_sets_) judge(followed, gap);
  }

  if (!std::exchange(views_outdated_, false)) return;
  for (const auto& watch : watches_) publish_changes(*watch);
  has_news_ = true;
}

// Why changes to any table may have been missed, if they may.
std::string_view Follower::gap_before(const postgres::Poll& poll) const {
  if (cursor_.epoch == 0) return {};
  if (poll.cursor.epoch != cursor_.epoch) return "PostgreSQL restarted or failed over, or the feed was reinstalled";
  if (cursor_.clock < poll.horizon) return "changes were pruned from the log before this replica read them";
  if (poll.problem != problem_) return "the log lacks the changes of a prepared transaction";
  return {};
}

void Follower::observe(const postgres::Source& source, Table& table, const postgres::Poll& poll, bool gap,
                       Instant now) {
  const postgres::SourceState& state = poll.states.at(table.index);
  const std::uint64_t clock = poll.cursor.clock;
  if (!table.history) {
    table.history.reset(new SourceHistory{id_of(source), {}, clock, state.problem.empty(), now});
    if (state.problem.empty()) hooks_.on_attach({source, poll.cursor, change_index_, table.history});
  } else if (gap || state.fingerprint != table.state.fingerprint || state.problem != table.state.problem) {
    // A new epoch's clock may be lower than the old one's.
    if (poll.cursor.epoch != cursor_.epoch) table.history.reset(new SourceHistory{id_of(source), {}, 0, false});
    table.history->floor.raise(clock, now);
    table.sound_since = clock;
  } else if (state.layout != table.state.layout) {
    table.history->floor.raise(clock, now);
  } else {
    return;
  }
  if (!state.problem.empty() && state.problem != table.state.problem) log::error("{}", state.problem);
  table.state = state;
  views_outdated_ = true;
}

void Follower::mark_touched(const postgres::Source& source, const Table& table, const postgres::Poll& poll,
                            Instant now) {
  const auto& [changes, overflowed] = poll.changes.at(table.index);
  if (overflowed || (source.columns.empty() && !changes.empty())) {
    table.history->floor.raise(poll.cursor.clock, now);
    return;
  }
  for (const auto& change : changes) change_index_->touch(*table.history, change.key, poll.cursor.clock, now);
}

void Follower::update_filter(Followed& followed, const postgres::Poll& poll) {
  batch_.clear();
  bool overflowed = false;
  for (const Table* table : followed.tables) {
    overflowed |= poll.changes[table->index].overflowed;
    for (const auto& change : poll.changes[table->index].changes) batch_.push_back(&change);
  }

  auto& held = followed.held;
  if (held && (overflowed || held->size() + batch_.size() > kMaxHeldChanges)) held.reset();
  if (held) {
    for (const auto* change : batch_) held->push_back(*change);
  }

  FilterView& view = followed.view;
  if (view.state != FilterState::trusted) return;
  if (!overflowed) {
    if (!batch_.empty()) view.build->apply(batch_);
    return;
  }
  view.build->cursor = cursor_;
  view.state = FilterState::lagging;
  view.why = "catching up with a bulk change";
  log::info("{}: {}", followed.key_set->name(), view.why);
  publish(*followed.key_set, view);
  views_outdated_ = true;
}

void Follower::purge(const Command& command, Instant now) {
  for (const auto& [source, table] : tables_) {
    if (!command.concerns(source)) continue;
    if (command.kind == Command::Kind::purge) {
      table.history->floor.raise(cursor_.clock, now);
    } else {
      change_index_->touch(*table.history, command.text, cursor_.clock, now);
    }
  }
}

// Why no filter of this key set can be trusted now, if none can.
std::string Follower::obstacle(const Followed& followed) const {
  for (const Table* table : followed.tables) {
    if (!table->state.problem.empty()) return table->state.problem;
  }
  return problem_;
}

bool Follower::is_sound(const Followed& followed, const Build& build) const {
  if (build.epoch != change_index_->epoch() || !obstacle(followed).empty()) return false;
  return std::ranges::equal(followed.tables, build.fingerprints, [&](const Table* table, std::uint64_t fingerprint) {
    return table->state.fingerprint == fingerprint && table->sound_since <= build.verified_clock;
  });
}

void Follower::judge(Followed& followed, std::string_view gap) {
  FilterView& view = followed.view;
  const bool was_trusted = view.state == FilterState::trusted;
  if (const auto& types = followed.tables.front()->state.key_types; !types.empty()) view.key_types = types;
  if (std::string why = obstacle(followed); !why.empty()) {
    view.state = FilterState::blocked;
    view.why = std::move(why);
  } else if (!view.build) {
    view.state = FilterState::needs_load;
    view.why.clear();
  } else if (view.state != FilterState::needs_load &&
             (view.state == FilterState::blocked || !is_sound(followed, *view.build))) {
    view.state = FilterState::needs_load;
    view.why = gap.empty() ? "the table was truncated, rewritten or altered, so rows may have changed unlogged" : gap;
  }
  if (was_trusted && view.state != FilterState::trusted) {
    log::warning("{}: the filter is no longer trusted: {}", followed.key_set->name(), view.why);
  }
  publish(*followed.key_set, view);
}

void Follower::publish_changes(Watch& watch) const {
  auto changes = std::make_shared<ChangeView>();
  changes->change_index = change_index_;
  std::uint64_t lineage = change_index_->epoch();
  for (const auto& source : watch.sources) {
    const Table& table = tables_.at(source);
    changes->histories.push_back(table.history);
    lineage = mix(mix(lineage, table.state.fingerprint), table.state.layout);
    if (changes->setup_fault.empty()) changes->setup_fault = table.state.problem;
  }
  if (problem_.empty() && changes->setup_fault.empty()) changes->lineage = lineage | 1;
  watch.changes.set(std::move(changes));
}

const Follower::Followed& Follower::find(const KeySet& key_set) const {
  const auto found = key_sets_.find(&key_set);
  if (found == key_sets_.end()) throw postgres::Outage("the key set is no longer in use");
  return found->second;
}

Follower::Followed& Follower::find_for(const KeySet& key_set, const Build& build) {
  if (!is_sound(find(key_set), build)) throw postgres::Outage("the table or the feed changed during the load");
  return key_sets_.at(&key_set);
}

void Follower::require_loadable(const KeySet& key_set) const {
  if (const std::string why = obstacle(find(key_set)); !why.empty()) throw postgres::Outage(why);
}

postgres::Cursor Follower::hold_changes(const KeySet& key_set, const Build& build) {
  find_for(key_set, build).held.emplace();
  return cursor_;
}

bool Follower::swap_in(const KeySet& key_set, const std::shared_ptr<Build>& build) {
  Followed& followed = find_for(key_set, *build);
  const auto held = std::exchange(followed.held, std::nullopt);
  if (!held) return false;
  batch_.clear();
  for (const auto& change : *held) batch_.push_back(&change);
  build->apply(batch_);
  followed.view = {build, FilterState::trusted, {}, build->key_types};
  publish(*followed.key_set, followed.view);
  return true;
}

}  // namespace bloomgate::keyset
