#include "app/commands/measure/read_meter.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>

namespace bloomgate::app {
namespace {

constexpr Duration kQuietStep = 500ms;  // half the time between a session's reports, so that their steps show
constexpr std::size_t kQuietSteps = 6;
constexpr std::size_t kSmallestBurst = 40;
constexpr std::size_t kLargestBurst = 5000;
constexpr std::size_t kGrowth = 3;
constexpr Duration kLongestBurst = 2500ms;
constexpr std::size_t kLargestBurstInTurn = 200;  // larger ones use kSenders connections at once
constexpr std::size_t kSenders = 4;

struct NotServed : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Steady traffic shows in every other step at least. Less than that may be late reports, which a longer look tells.
bool has_sporadic_scans(const std::vector<Interval>& steps) {
  return std::ranges::any_of(steps, [&](const Interval& step) {
    return std::ranges::any_of(step.rise, [&](const auto& table) { return steps_with_scans(steps, table.first) == 2; });
  });
}

}  // namespace

// One route's bursts.
//
// An idle session takes 10 seconds to report its last scans, and before PostgreSQL 15 it never does. Instead of
// waiting, a burst ends with a pause and a few more requests, which make the origin's sessions report. What those
// requests leave unreported is about as much as the same step left before the burst.
class ReadMeter::Run {
 public:
  Run(ReadMeter& meter, const OriginClient& origin, const Question& question)
      : meter_(meter), statistics_(meter.statistics_), origin_(origin), question_(question) {
    evidence_.distinct_requests = static_cast<double>(question.requests.size());
  }

  Reads measure() {
    // Otherwise the last route's scans would count as this one's.
    if (std::exchange(meter_.has_measured_, true) && statistics_.other_sessions() > 0) make_sessions_report();
    const std::size_t most_bursts = question_.confirmations + 1;
    evidence_.quiet = meter_.quiet_;
    std::size_t size = first_size();
    bool has_watched_again = false;
    while (true) {
      evidence_.bursts.push_back(send_burst(size, evidence_.bursts.empty() ? kLongestBurst / 2 : kLongestBurst));
      const std::size_t done = evidence_.bursts.size();
      question_.on_progress(static_cast<double>(done) / static_cast<double>(most_bursts));
      if (done == most_bursts || is_settled(has_watched_again)) return conclusion();
      if (done == 2 || meter_.quiet_.empty()) {
        meter_.watch_other_traffic(done < 2);
        evidence_.quiet = meter_.quiet_;
        has_watched_again = done == 2;
      }
      size = next_size(size);
    }
  }

 private:
  std::vector<std::string> tables_in_question() const {
    std::vector<std::string> tables;
    for (const std::string& table : evidence_.tables()) {
      if (!question_.ignored.contains(table) && verdict(table) != Verdict::unread) tables.push_back(table);
    }
    return tables;
  }

  Verdict verdict(const std::string& table) const { return evidence_.verdict(table, question_.confirmations); }

  // A table that only some requests seem to read may be other traffic that began since it was last watched.
  bool is_settled(bool has_watched_again) const {
    return std::ranges::all_of(tables_in_question(), [&](const std::string& table) {
      return verdict(table) == Verdict::read && (has_watched_again || use_of(table).is_read_by_each_request());
    });
  }

  // Large enough to stand out from the traffic seen so far, so that it counts as a confirmation.
  std::size_t first_size() const {
    double wanted = static_cast<double>(std::max(kSmallestBurst, 2 * question_.requests.size()));
    for (const Interval& step : evidence_.quiet) {
      for (const auto& [table, scans] : step.rise) {
        if (question_.ignored.contains(table)) continue;
        wanted = std::max(wanted, evidence_.requests_to_settle(table, to_seconds(kLongestBurst)) * 2 / 3);
      }
    }
    return std::min(static_cast<std::size_t>(wanted), kLargestBurst / kGrowth);
  }

  std::size_t next_size(std::size_t size) const {
    double wanted = static_cast<double>(size * kGrowth);
    for (const std::string& table : tables_in_question()) {
      wanted = std::max(wanted, evidence_.requests_to_settle(table, to_seconds(kLongestBurst)));
    }
    return static_cast<std::size_t>(std::min(wanted, static_cast<double>(kLargestBurst)));
  }

  TableUse use_of(const std::string& table) const {
    return {.is_certain = verdict(table) == Verdict::read,
            .scans = evidence_.estimate(table),
            .sequential_scans = evidence_.estimate(table, &postgres::Scans::sequential),
            .further_rows = evidence_.estimate(table, &postgres::Scans::further_rows)};
  }

  Reads conclusion() const {
    Reads reads;
    for (const std::string& table : evidence_.tables()) {
      if (verdict(table) != Verdict::unread) reads.tables[table] = use_of(table);
    }
    return reads;
  }

  Interval send_burst(std::size_t size, Duration longest) {
    const postgres::ScanCounts before = statistics_.read();
    const Instant start = steady_now();
    auto requests = static_cast<double>(send(size, size > kLargestBurstInTurn ? kSenders : 1, start + longest));
    const auto measured = [&] {
      postgres::ScanCounts rise = postgres::rise_between(before, statistics_.read());
      return Interval{to_seconds(steady_now() - start), requests, std::move(rise)};
    };
    // An origin that connects for each request has reported already. The counts must show it too, since a pooler may
    // give the origin the very session that we use.
    if (statistics_.other_sessions() == 0) {
      Interval burst = measured();
      if (std::ranges::any_of(burst.rise, [&](const auto& table) { return table.second.all >= requests; }))
        return burst;
    }
    requests += static_cast<double>(make_sessions_report());
    return measured();
  }

  // Enough requests to go round a pool, and several at once to reach several workers. Returns how many.
  std::size_t make_sessions_report() {
    constexpr std::size_t kMost = 1000;
    const std::size_t count = std::min(kMost, 2 * statistics_.other_sessions() + kSenders);
    std::this_thread::sleep_for(statistics_.report_interval());
    return send(count, kSenders, Instant::max());
  }

  // Stops at the deadline, though not before each request has had its turn. Returns how many were served.
  std::size_t send(std::size_t count, std::size_t senders, Instant deadline) {
    std::atomic<std::size_t> begun = 0;
    std::atomic<std::size_t> served = 0;
    std::atomic<std::size_t> refused = 0;
    const std::vector<OriginRequest>& requests = question_.requests;
    const auto send_in_turn = [&] {
      for (std::size_t i = begun++; i < count && (i < requests.size() || steady_now() < deadline); i = begun++) {
        const OriginAnswer answer = origin_.send(requests[turn_++ % requests.size()]);
        if (answer.is_served()) {
          ++served;
        } else if (++refused > served + 2) {
          begun = count;
          throw NotServed(answer.failure.empty() ? fmt::format("it answers {}", answer.response.status)
                                                 : answer.failure);
        }
      }
    };
    std::vector<std::future<void>> others;
    for (std::size_t i = 1; i < senders; ++i) others.push_back(std::async(std::launch::async, send_in_turn));
    send_in_turn();
    for (auto& other : others) other.get();
    if (served == 0) throw NotServed("it served none");
    return served;
  }

  ReadMeter& meter_;
  postgres::TableStatistics& statistics_;
  const OriginClient& origin_;
  const Question& question_;
  Evidence evidence_;
  std::atomic<std::size_t> turn_ = 0;
};

void ReadMeter::watch_other_traffic(bool briefly_if_idle) {
  const bool is_alone = briefly_if_idle && statistics_.other_sessions() == 0;
  const std::size_t steps_if_idle = is_alone ? 1 : kQuietSteps / 2;
  std::vector<Interval> steps;
  const auto is_idle = [&] {
    return std::ranges::all_of(steps, [](const Interval& step) { return step.rise.empty(); });
  };
  postgres::ScanCounts before = statistics_.read();
  Instant start = steady_now();
  while (steps.size() < (is_idle() ? steps_if_idle : has_sporadic_scans(steps) ? 2 * kQuietSteps : kQuietSteps)) {
    std::this_thread::sleep_for(is_alone && is_idle() ? kQuietStep / 5 : kQuietStep);
    postgres::ScanCounts after = statistics_.read();
    const Instant end = steady_now();
    steps.push_back({.seconds = to_seconds(end - start), .rise = postgres::rise_between(before, after)});
    before = std::move(after);
    start = end;
  }
  // Older steps are dropped, since traffic comes and goes.
  quiet_ = std::move(steps);
}

Reads ReadMeter::measure(const OriginClient& origin, const Question& question) {
  try {
    return Run(*this, origin, question).measure();
  } catch (const NotServed& fault) {
    return {.failure = fmt::format("the origin stopped serving a burst of requests ({})", fault.what())};
  }
}

}  // namespace bloomgate::app
