#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.hpp"
#include "base/histogram.hpp"
#include "keyset/spec.hpp"

namespace bloomgate::keyset {

// How one attempt to build a filter ended.
struct Verification {
  std::string table;
  bool passed = false;
  std::string failure;       // empty if it passed
  std::string reason;        // why it was built: "start", "nightly", "requested", "growth"...
  bool from_shared = false;  // it began as another replica's filter
  std::uint64_t rows_counted = 0;
  std::uint64_t keys_loaded = 0;
  std::uint64_t keys_sampled = 0;
  std::uint64_t samples_missing = 0;
  WallTime finished_at;
  Duration took = 0s;
};

struct LoadProgress {
  std::uint64_t keys_loaded = 0;
  std::uint64_t keys_expected = 0;  // zero until the rows have been counted
};

enum class State {
  loading,     // there has been no filter yet
  protecting,  // perhaps while its successor is loading
  distrusted,  // the filter may lack keys
};

constexpr std::string_view name_of(State state) {
  return state == State::loading ? "loading" : state == State::protecting ? "protecting" : "distrusted";
}

constexpr std::string_view name_of(FilterKind kind) {
  return kind == FilterKind::plain ? "plain" : "counting";
}

struct WatchStatus {
  State state = State::loading;
  std::string why_not;      // empty while protecting
  std::string setup_fault;  // what waiting will not cure, with its mend; a dependency's leaves the state alone
  bool loaded_once = false;
  std::vector<postgres::KeyType> key_types;  // empty until the table has been seen

  FilterKind kind = FilterKind::plain;
  std::uint64_t keys = 0;
  std::uint64_t capacity = 0;
  std::uint64_t bytes = 0;
  double fill = 0;  // from 0 to 1
  double estimated_false_positive_rate = 0;
  double target_false_positive_rate = 0;

  std::optional<LoadProgress> load;  // while one runs
  std::optional<Verification> last_verification;
  std::optional<WallTime> next_rebuild;
  std::uint64_t builds_passed = 0;
  std::uint64_t builds_failed = 0;
};

struct FeedStatus {
  bool in_use = false;  // false while no watch has a feed
  bool up = false;
  std::string why_not;  // empty while up or not in use
  bool is_setup_fault = false;
  std::uint64_t polls = 0;
  std::uint64_t failed_polls = 0;
  std::uint64_t changes = 0;  // log rows applied
  std::optional<Duration> last_poll_age;
  Duration round_trip = 0s;  // what a poll takes at present, and so the least that a request waits
  std::string why_slow;      // set while that is over 100 ms, with what to do
  Histogram round_trips;
  std::uint64_t log_rows = 0;  // both as of a few seconds ago
  std::uint64_t log_bytes = 0;
};

}  // namespace bloomgate::keyset
