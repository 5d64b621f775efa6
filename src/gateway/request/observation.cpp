#include "gateway/request/observation.hpp"

#include "base/log.hpp"
#include "cache/response.hpp"
#include "gateway/upstream/forward.hpp"

namespace bloomgate::gateway {
namespace {

// A request and the origin's answer to it.
struct Record {
  http::Request request;
  std::string key;
  bool is_rejected_as_odd = false;
  http::Peer peer;
  Instant arrived;
  WallTime requested;
  cache::Stamp stamp;
  http::Response response;
  std::optional<std::string> body;  // unless it is too large to cache
};

class Comparison final : public Task, keyset::Fence::Waiter {
 public:
  Comparison(Worker& worker, WorkerRoute& guard, Record record) : Task(worker, guard), record_(std::move(record)) {}

  void start() override {
    if (record_.is_rejected_as_odd) return compare_with_absence();
    pass_fence(*this);
  }

 private:
  // If the key is untouched since the request arrived, what holds now held then.
  void on_fence(bool proven) override {
    const std::string& key = record_.key;
    if (!proven || guard_->reader.changed_since(key, record_.arrived)) return finish();
    if (guard_->reader.presence(key, steady_now()) == keyset::Presence::absent) return compare_with_absence();
    std::string resource;
    guard_->name_resource(key, resource);
    inspection_ =
        cache::inspect(record_.request, worker_.sender_of(record_.peer), guard_->settings.cache, resource, cache_key_);
    const cache::EntryPtr& entry = worker_.tiers.find(cache_key_, record_.request);
    if (inspection_.bypass != cache::Bypass::none) {
      guard_->counters.note_bypass(cache::name_of(inspection_.bypass), inspection_.header);
    } else if (guard_->can_serve(entry, key, record_.requested, inspection_.directives)) {
      return compare_with(*entry);
    }
    guard_->count(Event::postgres_lookup);
    guard_->reader.look_up(key, [this](const keyset::Lookup& lookup) {
      if (lookup.result == keyset::Lookup::Result::absent) return compare_with_absence();
      if (lookup.result == keyset::Lookup::Result::found) remember();
      finish();
    });
  }

  void compare_with_absence() {
    guard_->count(Event::would_reject);
    const int status = record_.response.status;
    const int expected = guard_->route->absent_status();
    if (status != expected && status < 500) disagree(Event::disagreed_on_absence, std::to_string(expected));
    finish();
  }

  void compare_with(const cache::Entry& entry) {
    guard_->count(Event::would_serve_cached);
    const int status = record_.response.status;
    const bool is_comparable = status != 304 && status != 206 && status < 500;
    const bool is_same = status == entry.status && (record_.request.is_head() || record_.body == entry.body);
    if (is_comparable && !is_same) disagree(Event::disagreed_on_content, "the cached answer, which differs");
    finish();
  }

  // In memory only: an observing replica must not feed those that enforce.
  void remember() {
    const cache::Fill fill{record_.request, record_.response,  guard_->settings.cache,
                           record_.stamp,   record_.requested, wall_now()};
    if (inspection_.bypass == cache::Bypass::none && !record_.request.is_head() && record_.body &&
        cache::refusal_to_store(fill) == cache::Refusal::none && guard_->had_settled(record_.key, record_.arrived)) {
      worker_.tiers.promote(cache_key_, cache::make_entry(fill, *record_.body));
    }
  }

  void disagree(Event event, const std::string& expected) {
    constexpr std::size_t kMaxPath = 200;
    const std::string path(record_.request.path().substr(0, kMaxPath));
    guard_->count(event);
    guard_->counters.note({wall_now(), path, expected, record_.response.status});
    log::warning("route {}: the origin answered {} for {}, where enforcing would have given {}", guard_->settings.name,
                 record_.response.status, path, expected);
  }

  Record record_;
  cache::Key cache_key_;
  cache::Inspection inspection_;
};

class ObservingRelay final : public LabelledRelay {
 public:
  ObservingRelay(Worker& worker, http::Exchange& exchange, WorkerRoute& guard, std::optional<Record> record)
      : LabelledRelay(worker, exchange, &guard, Outcome::observed, "fwd=bypass; detail=observe"),
        record_(std::move(record)) {}

 private:
  void inspect_head(const http::Response& response, std::string& head) override {
    LabelledRelay::inspect_head(response, head);
    if (!record_) return;
    record_->response = response;
    record_->body.emplace();
  }

  void inspect_body(std::string_view part) override {
    if (!record_ || !record_->body) return;
    if (record_->body->append(part).size() > worker_.shared.store.options().max_entry_bytes) record_->body.reset();
  }

  void inspect_end() override {
    if (record_) worker_.spawn(std::make_unique<Comparison>(worker_, *guard_, std::move(*record_)));
  }

  std::optional<Record> record_;
};

}  // namespace

void observe(Worker& worker, http::Exchange& exchange, const Match& match) {
  WorkerRoute& guard = *match.guard;
  const bool is_rejected_as_odd = match.kind == Match::Kind::odd && guard.settings.reject_odd_keys;
  std::optional<Record> record;
  if (match.kind == Match::Kind::keyed || is_rejected_as_odd) {
    record = {exchange.request(), {},         is_rejected_as_odd,  exchange.peer(),
              exchange.arrival(), wall_now(), guard.reader.stamp()};
    join_key(match.parts, record->key);
  }
  LabelledRelay::forward(std::make_unique<ObservingRelay>(worker, exchange, guard, std::move(record)));
}

}  // namespace bloomgate::gateway
