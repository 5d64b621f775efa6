#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.hpp"
#include "postgres/cursor.hpp"
#include "postgres/error.hpp"
#include "postgres/source.hpp"

namespace bloomgate::postgres {

// Changes come in no order. Each means that its key was touched; their counts add up to the net change in rows.
struct Change {
  std::string key;  // empty for a source without columns
  int count = 0;    // +1: a row gained the key; -1: a row lost it; 0: a row that has it was updated
};

// Reaches every replica through the log.
struct Message {
  std::string topic;
  std::string text;  // any bytes

  bool operator==(const Message&) const = default;
};

struct SourceState {
  std::uint64_t fingerprint = 0;   // differs once rows may have changed unlogged; 0 with a problem
  std::string problem;             // if set, the source cannot be followed: the cause and its mend
  std::vector<KeyType> key_types;  // one for each column; empty with a problem
  std::uint64_t layout = 0;        // differs once a column is added, dropped or altered, which changes no key
};

struct SourceChanges {
  std::vector<Change> changes;
  bool overflowed = false;  // too many for one poll, so none is given: replay() them, or rebuild
};

struct Poll {
  // If false, nothing has been logged or altered since `since`, all that the previous poll said holds, and the rest is
  // empty.
  bool moved = false;
  // With epoch 0, call reseed(). With an epoch other than that of `since`, no changes or messages are given.
  Cursor cursor;
  std::uint64_t horizon = 0;           // if the clock of `since` is below it, changes were pruned unseen
  std::string problem;                 // if set, trust nothing: a prepared transaction older than the epoch is open
  std::vector<SourceState> states;     // one for each source asked about; none if they are as last time
  std::vector<SourceChanges> changes;  // one for each source
  std::vector<Message> messages;       // oldest first
};

// The log as it was when it was read. A replay was whole if the epoch is that of its cursors and the horizon is
// at most the clock of `from`. What a replay from the start lacks is no later than the horizon.
struct LogState {
  std::uint64_t epoch = 0;
  std::uint64_t horizon = 0;
};

struct LogSize {
  std::uint64_t bytes = 0;
  std::uint64_t estimated_rows = 0;
};

// The change feed, over one connection that is opened when needed. Calls block; their timeout is for each round
// trip, and for connecting. One thread at a time may use it, so give the fence a Feed of its own.
// A missing feed, an unknown format, a lack of privileges and a standby are SetupErrors.
class Feed {
 public:
  static constexpr std::size_t kMaxChangesPerPoll = 200'000;  // rows of each table

  using ChangeHandler = std::function<void(std::string_view key, int count)>;

  // `on_bulk` is called during a poll that has found many changes, before it reads them.
  explicit Feed(std::string connection_string, std::function<void()> on_bulk = {});
  ~Feed();

  // One round trip, or a few after a schema change. Pass the last poll's cursor, or an empty one to get no changes.
  // With other sources than last time, it always reports `moved`.
  Poll poll(const Cursor& since, std::span<const Source> sources, Duration timeout);

  // While this is on, a poll that finds nothing new in the log may say that nothing moved. That makes it cheaper.
  void let_cursor_lag(bool may_lag);

  // Sends the next poll ahead, with the last one's cursor and sources, so that polls overlap. Each call of poll() then
  // gives the oldest of them. It may instead drop them all, as this call may, and give something newer than any.
  void send_ahead(Duration timeout);
  // How many were sent ahead and are still to be given.
  std::size_t polls_ahead() const;
  // While there are any: whether the oldest began to arrive within `timeout`.
  bool await_answer(Duration timeout);
  void cancel_polls_ahead();

  // Streams the source's changes that `to` sees and `from` does not. An empty `from` gives all that is retained.
  // Throws SetupError if the source has a problem.
  LogState replay(const Source& source, const Cursor& from, const Cursor& to, const ChangeHandler& on_change,
                  Duration timeout);

  // The messages that `to` sees and that are still retained, oldest first. Call it before the replay whose horizon
  // becomes the floor, which then covers any purge that was pruned.
  std::vector<Message> retained_messages(const Cursor& to, Duration timeout);

  // Committed on return.
  void publish(const Message& message, Duration timeout);

  // Starts a new epoch unless there is a valid one, so all replicas may call it at once.
  void reseed(Duration timeout);

  // Deletes changes older than `retention`, and returns how many. Any replica may call it, every minute or so.
  std::uint64_t prune(Duration retention, Duration timeout);

  // Connects anew. If that leads to another server than before, so do all connections with this connection string.
  void look_for_primary(Duration timeout);

  LogSize log_size(Duration timeout);

  // From any thread: the call in progress and all later ones throw Outage.
  void interrupt();

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace bloomgate::postgres
