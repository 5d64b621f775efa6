#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "keyset/commands/command.hpp"
#include "keyset/key_set.hpp"
#include "postgres/feed.hpp"

namespace bloomgate::keyset {

// A source that was seen for the first time. Until its retained log is read, older entries cannot be judged.
struct Attachment {
  postgres::Source source;
  postgres::Cursor cursor;
  std::shared_ptr<ChangeIndex> change_index;
  std::shared_ptr<SourceHistory> history;
};

// Turns polls into what readers see, and decides what can be trusted. It does no I/O, and belongs to one thread.
class Follower {
 public:
  // Neither may block.
  struct Hooks {
    std::function<void(Attachment)> on_attach;
    std::function<void(const Command&)> on_command;
  };

  explicit Follower(Hooks hooks) : hooks_(std::move(hooks)) {}

  // Takes effect with the next poll, which must ask about sources() since cursor().
  void follow(const Watches& watches);
  const std::vector<postgres::Source>& sources() const { return sources_; }
  postgres::Cursor cursor() const { return is_torn_ ? postgres::Cursor{} : cursor_; }

  // If it throws, nothing may be believed until it has next returned.
  void apply(const postgres::Poll& poll, Instant now);
  // Whether views have been replaced since the last call.
  bool take_news() { return std::exchange(has_news_, false); }

  // A build joins in three steps, so that the poller only ever has a few changes to apply to it. From hold_changes()
  // on, the key set's changes are kept. The builder replays the log up to the cursor that it returned. swap_in() adds
  // what was kept; if that was too much, it returns false and the steps are repeated.
  // All three throw postgres::Outage if the build could not be trusted.
  void require_loadable(const KeySet& key_set) const;
  postgres::Cursor hold_changes(const KeySet& key_set, const Build& build);
  bool swap_in(const KeySet& key_set, const std::shared_ptr<Build>& build);

 private:
  struct Table {
    postgres::SourceState state;
    std::shared_ptr<SourceHistory> history;
    std::uint64_t sound_since = 0;  // what was loaded before this clock may lack rows
    std::size_t index = 0;          // in a poll
  };

  struct Followed {
    std::shared_ptr<KeySet> key_set;
    std::vector<const Table*> tables;
    FilterView view;
    std::optional<std::vector<postgres::Change>> held;
  };

  void start_afresh();
  void take_in(const postgres::Poll& poll, Instant now);
  void drop_unwatched();
  std::string_view gap_before(const postgres::Poll& poll) const;
  void observe(const postgres::Source& source, Table& table, const postgres::Poll& poll, bool gap, Instant now);
  void mark_touched(const postgres::Source& source, const Table& table, const postgres::Poll& poll, Instant now);
  void update_filter(Followed& followed, const postgres::Poll& poll);
  void purge(const Command& command, Instant now);

  std::string obstacle(const Followed& followed) const;
  bool is_sound(const Followed& followed, const Build& build) const;
  const Followed& find(const KeySet& key_set) const;
  Followed& find_for(const KeySet& key_set, const Build& build);
  void judge(Followed& followed, std::string_view gap);
  void publish_changes(Watch& watch) const;

  Hooks hooks_;
  Watches watches_;
  std::vector<postgres::Source> sources_;
  std::map<postgres::Source, Table> tables_;
  std::map<const KeySet*, Followed> key_sets_;
  std::shared_ptr<ChangeIndex> change_index_;
  postgres::Cursor cursor_;
  std::string problem_;
  bool is_torn_ = false;
  bool watches_changed_ = false;
  bool views_outdated_ = false;
  bool has_news_ = false;
  std::vector<const postgres::Change*> batch_;
};

}  // namespace bloomgate::keyset
