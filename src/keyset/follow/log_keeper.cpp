#include "keyset/follow/log_keeper.hpp"

#include <algorithm>
#include <utility>

#include "base/log.hpp"

namespace bloomgate::keyset {
namespace {

constexpr Duration kReadTimeout = 10s;  // readiness waits for this; past it the cache merely starts cold
constexpr Duration kPruneTimeout = 5min;
constexpr Duration kTendInterval = 5s;
constexpr Duration kPrimarySearchInterval = 10s;
constexpr int kPrunesPerRetention = 30;

}  // namespace

LogKeeper::LogKeeper(const RegistryOptions& options)
    : retention_(options.log_retention), feed_(options.connection_string) {}

void LogKeeper::stop() {
  feed_.interrupt();
  thread_.stop();
}

void LogKeeper::start(std::function<FeedStatus()> feed_status) {
  feed_status_ = std::move(feed_status);
  next_search_ = steady_now() + kPrimarySearchInterval;
  thread_.post([this] { tend(); }, std::min(kTendInterval, retention_));
}

void LogKeeper::read_past(Attachment attachment) {
  thread_.post([this, attachment = std::move(attachment)] {
    SourceHistory& history = *attachment.history;
    bool is_complete = false;
    try {
      is_complete = mark_retained(attachment);
    } catch (const std::exception& error) {
      log::info("{}: entries cached before now will not be used: {}", attachment.source.table, error.what());
    }
    if (!is_complete) history.floor.raise(0, history.first_seen);
    history.reading_log = false;
  });
}

// The log does not say at which clock a row appeared, so all of it counts as having happened at the attachment.
// False if any key may have changed.
bool LogKeeper::mark_retained(const Attachment& attachment) {
  ChangeIndex& change_index = *attachment.change_index;
  SourceHistory& history = *attachment.history;
  const auto touch = [&](std::string_view key, int) {
    if (attachment.source.columns.empty()) return history.floor.raise(attachment.cursor.clock, history.first_seen);
    change_index.touch(history, key, attachment.cursor.clock, history.first_seen);
  };
  for (const auto& message : feed_.retained_messages(attachment.cursor, kReadTimeout)) {
    const auto command = Command::decode(message);
    if (!command || !command->is_purge() || !command->concerns(attachment.source)) continue;
    if (command->kind == Command::Kind::purge) return false;
    touch(command->text, 0);
  }
  const postgres::LogState log = feed_.replay(attachment.source, {}, attachment.cursor, touch, kReadTimeout);
  if (log.epoch != attachment.cursor.epoch) return false;
  history.blind_until = std::min(log.horizon, attachment.cursor.clock);
  return true;
}

void LogKeeper::tend() {
  thread_.post([this] { tend(); }, std::min(kTendInterval, retention_));
  if (!feed_status_().in_use) return;
  try {
    if (steady_now() >= next_search_) {
      next_search_ = steady_now() + kPrimarySearchInterval;
      feed_.look_for_primary(kReadTimeout);
    }
    if (steady_now() >= next_prune_) {
      next_prune_ = steady_now() + retention_ / kPrunesPerRetention;
      feed_.prune(retention_, kPruneTimeout);
    }
    const postgres::LogSize size = feed_.log_size(kReadTimeout);
    bytes_ = size.bytes;
    rows_ = size.estimated_rows;
  } catch (const std::exception& error) {
    if (feed_status_().up && std::exchange(last_failure_, error.what()) != error.what()) {
      log::warning("cannot prune or measure the feed's log: {}", error.what());
    }
  }
}

}  // namespace bloomgate::keyset
