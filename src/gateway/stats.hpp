#pragma once

#include <array>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/histogram.hpp"
#include "gateway/cache_advisor.hpp"
#include "gateway/settings.hpp"
#include "http/backend_health.hpp"

namespace bloomgate::keyset {
class Watch;
}

namespace bloomgate::gateway {

// How a request ended. Each has exactly one. The names reach Cache-Status, logs and metrics.
enum class Outcome {
  filter,     // 404: the filter lacks the key
  odd_key,    // 404: the route rejects keys that are not canonical
  null,       // 404: a null entry
  tombstone,  // 404: a confirmed deletion
  memory,
  redis,
  stale,     // an old entry stood in for an error
  postgres,  // a lookup's 404, or the JSON of the route's query
  origin,    // a fill
  bypass,    // sent to the origin, uncached
  narrow,    // the same, through the narrow lane
  observed,  // the same, because the route only observes
  shed,      // 503: a cap or a queue was full
  limited,   // 429
  error,     // 502 or 504, or a request that the server refused
  proxied,   // no route applies
};
constexpr auto kOutcomeNames =
    std::to_array<std::string_view>({"filter", "odd_key", "null", "tombstone", "memory", "redis", "stale", "postgres",
                                     "origin", "bypass", "narrow", "observed", "shed", "limited", "error", "proxied"});

constexpr std::string_view name_of(Outcome outcome) {
  return kOutcomeNames[static_cast<std::size_t>(outcome)];
}

// Things that happen on a route, any number of times for a request.
enum class Event {
  past_filter,  // a request that the filter did not answer
  redis_read,
  postgres_lookup,
  origin_request,
  fill_joined,
  probe,
  probe_exception,  // the origin served a key that the table lacks
  hit_audited,
  hit_outdated,  // the audit found that a hit differed from the origin's answer
  would_reject,  // observe mode, and the rest likewise
  would_serve_cached,
  would_take_narrow_lane,
  served_in_narrow_lane,  // of those, one that the origin answered with success
  would_limit,
  would_refetch,         // a write had outdated the cached answer
  compared_absence,      // of would_reject, one whose answers could be compared
  compared_content,      // the same of would_serve_cached
  varied,                // they differed only where the origin's own answers do
  disagreed_on_absence,  // the origin's answer differed from the 404 that would have been given
  disagreed_on_content,  // the origin's answer differed from the entry that would have been served
};
constexpr auto kEventNames = std::to_array<std::string_view>(
    {"past_filter",           "redis_read",   "postgres_lookup",      "origin_request",
     "fill_joined",           "probe",        "probe_exception",      "hit_audited",
     "hit_outdated",          "would_reject", "would_serve_cached",   "would_take_narrow_lane",
     "served_in_narrow_lane", "would_limit",  "would_refetch",        "compared_absence",
     "compared_content",      "varied",       "disagreed_on_absence", "disagreed_on_content"});

struct Traffic {
  std::array<Counter, kOutcomeNames.size()> outcomes;
  std::array<Counter, kEventNames.size()> events;
  Counter server_errors;  // answers of 500 and up, the origin's too, but for those that were shed
  Histogram latency;

  std::uint64_t of(Outcome outcome) const { return outcomes[static_cast<std::size_t>(outcome)].value(); }
  std::uint64_t of(Event event) const { return events[static_cast<std::size_t>(event)].value(); }
  void count(Event event) { events[static_cast<std::size_t>(event)].add(); }

  void add(const Traffic& other) {
    for (std::size_t i = 0; i < outcomes.size(); ++i) outcomes[i].add(other.outcomes[i].value());
    for (std::size_t i = 0; i < events.size(); ++i) events[i].add(other.events[i].value());
    server_errors.add(other.server_errors.value());
    latency.add(other.latency);
  }
};

struct Disagreement {
  WallTime time;
  std::string path;
  std::string expected;  // what the gateway would have answered
  int origin_status = 0;
  std::string field;  // where they differ
};

// A cached answer that the audit found to differ from the origin's.
struct OutdatedHit {
  WallTime time;
  std::string path;
  std::string field;
};

struct RouteStatus {
  RouteSettings settings;
  Mode mode = Mode::enforce;  // as switched, which may differ from the settings
  std::shared_ptr<keyset::Watch> watch;
  std::shared_ptr<const TableState> table;
  std::string not_protecting;  // what, apart from the key set and the feed, keeps it from answering 404; or empty
  std::string fault;           // why it is only proxied; or empty
  std::string not_storing;     // why it stores only answers that have the origin's lifetime; or empty
  Traffic traffic;
  std::map<std::string, std::uint64_t> bypasses;  // by reason, a fixed set
  std::map<std::string, std::uint64_t>
      bypassing_headers;                    // for the reason "header", by name: the first few seen and "other"
  std::vector<Disagreement> disagreements;  // the latest
  std::vector<OutdatedHit> outdated_hits;   // likewise
  std::vector<CacheAdvice> cache_advice;
  std::size_t exceptions = 0;
};

struct Status {
  std::vector<RouteStatus> routes;
  Traffic unrouted;
  std::size_t connections = 0;
  std::size_t memory_bytes = 0;
  std::size_t memory_entries = 0;
  std::vector<http::BackendStatus> backends;
  bool has_redis = false;
  std::string redis_problem;  // empty while it answers
};

// An answer that memory holds for a request's row.
struct StoredVariant {
  int status = 0;
  std::string content_type;
  Duration age = 0s;
  std::string_view state;                // "valid", "expired" or "outdated"
  std::vector<std::string> differences;  // what keeps it from suiting the request
};

struct Explanation {
  std::string route;             // empty: none applies
  std::vector<std::string> key;  // its parts; empty if the request has no canonical key
  std::string stage;             // an outcome's name
  std::string reason;            // a sentence
  int status = 0;                // what the client would get; zero if that is up to the origin
  std::vector<StoredVariant> variants;
};

}  // namespace bloomgate::gateway
