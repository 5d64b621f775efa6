#include "gateway/request/request_driver.hpp"

#include "base/percent.hpp"
#include "gateway/not_found/learner.hpp"
#include "gateway/probes/stranger_probe.hpp"

namespace bloomgate::gateway {

void RequestDriver::begin(const Match& match, const http::Request& request, const http::Peer& peer, Instant arrival) {
  route_ = match.route->shared_from_this();
  request_ = &request;
  peer_ = &peer;
  arrival_ = arrival;
  sender_.reset();
  facts_ = {.route = route_->facts(worker_.has_origin()),
            .key = match.form,
            .is_read = request.is_read(),
            .filled = &filled_};
  join_key(match.parts, key_);
  written_key_ = key_;
  if (match.form == KeyForm::canonical && !route_->settings.pattern.empty())
    route_->rules.normalize(key_, route_->key_types());
}

void RequestDriver::end() {
  ++request_number_;
  memory_entry_.reset();
  redis_entry_.reset();
  filled_.reset();
  route_.reset();
  // An idle driver keeps the memory that a usual request needs, and no more.
  constexpr std::size_t kUsualBytes = 512;
  for (std::string* text : {&key_, &written_key_, &resource_, &cache_key_.text, &stamp_.read_set, &row_json_}) {
    if (text->capacity() > kUsualBytes) std::string().swap(*text);
  }
  if (profile_.variant().size() > kUsualBytes) std::exchange(profile_, {});
}

void RequestDriver::run() {
  for (;;) {
    const Decision decision = decide(facts_, now_);
    if (decision.is_answer()) return answer(decision);
    // A hit borrows its entry, which saves a write that all threads would share. Any other step may outlast the loan.
    if (facts_.memory && facts_.memory->entry != nullptr && facts_.memory->entry != &memory_entry_) {
      memory_entry_ = *std::exchange(facts_.memory->entry, &memory_entry_);
      continue;
    }
    if (take(decision) == Progress::waiting) return;
  }
}

RequestDriver::Progress RequestDriver::take(const Decision& decision) {
  switch (decision.step) {
    case Step::wait_at_fence:
      return wait_at_fence();
    case Step::ask_filter:
      facts_.presence = route_->reader.presence(key_, arrival_);
      break;
    case Step::ask_last_filter:
      ask_last_filter();
      break;
    case Step::key_by_request:
    case Step::key_by_row:
      name_entry(decision.step == Step::key_by_request);
      break;
    case Step::read_memory:
      read_memory();
      break;
    case Step::read_null_entries:
      read_null_entries();
      break;
    case Step::read_redis:
      return read_redis();
    case Step::recall_row:
      recall_row(decision.entry);
      break;
    case Step::ask_postgres:
      return ask_postgres();
    case Step::recall_not_found:
      recall_not_found();
      break;
    default:
      return act(decision);
  }
  return Progress::done;
}

const http::Sender& RequestDriver::sender() {
  if (!sender_) sender_ = worker_.sender_of(*request_, *peer_);
  return *sender_;
}

Cause RequestDriver::cause_of(const Decision& decision) const {
  if (decision.reason != Reason::headers) return {name_of(decision.reason)};
  return {cache::name_of(facts_.headers->bypass), facts_.headers->header};
}

RequestDriver::Progress RequestDriver::wait_at_fence() {
  if (!needs_fence()) {
    facts_.is_proven = true;
    return Progress::done;
  }
  route_->reader.prefetch(key_);
  request_at_fence_ = request_number_;
  ++fence_waits_;
  worker_.fence.wait(*this, arrival_);
  return Progress::waiting;
}

void RequestDriver::on_fence(bool proven) {
  if (--fence_waits_ > 0 || request_at_fence_ != request_number_) return;
  facts_.is_proven = proven;
  run();
}

void RequestDriver::ask_last_filter() {
  facts_.last_filter = route_->last_presence(percent_decoded(key_));
}

void RequestDriver::name_entry(bool by_request) {
  count(Event::past_filter);
  now_ = time();
  route_->name_resource(key_, request_->target, facts_.route.may_set_lifetimes, resource_);
  cache_key_.is_list = facts_.key == KeyForm::list;
  if (by_request) {
    facts_.headers = cache::inspect(*request_, sender(), route_->settings.cache, resource_, cache_key_);
  } else {
    facts_.headers.emplace();
    cache_key_.has_other_variant = false;
    cache_key_.text = resource_;
    cache_key_.resource_size = resource_.size();
  }
}

Candidate RequestDriver::judge(const cache::EntryPtr& entry) {
  return entry ? Candidate{&entry, route_->is_current(entry, key_)} : Candidate{};
}

void RequestDriver::read_memory() {
  facts_.memory = judge(worker_.tiers.find(cache_key_, *request_));
}

void RequestDriver::read_null_entries() {
  facts_.absence.emplace();
  const cache::EntryPtr& tombstone = worker_.tiers.find_tombstone(resource_);
  if (route_->is_current(tombstone, key_) && tombstone->filter_generation == route_->reader.filter_generation()) {
    facts_.absence = {Outcome::tombstone, tombstone->expires};
  } else if (const cache::EntryPtr& null = worker_.tiers.find_null(resource_); route_->is_current(null, key_)) {
    facts_.absence = {Outcome::null, null->expires};
  }
}

RequestDriver::Progress RequestDriver::read_redis() {
  facts_.redis.emplace();
  const auto on_found = then([this](const cache::Found& found) { on_redis(found); });
  if (!worker_.tiers.find_in_redis(cache_key_, *request_, route_->lineage(), on_found)) return Progress::done;
  count(Event::redis_read);
  return Progress::waiting;
}

void RequestDriver::on_redis(const cache::Found& found) {
  redis_entry_ = found.response;
  cache_key_.has_other_variant = found.has_other_variant;
  facts_.redis = judge(redis_entry_);
  if (*facts_.is_proven && route_->is_current(found.null, key_) && cache::is_fresh(*found.null, time())) {
    worker_.tiers.promote(cache_key_, found.null);
    facts_.absence = {Outcome::null, found.null->expires};
  }
  // A fill may have ended while Redis was being asked.
  if (!facts_.redis->is_current || !cache::is_fresh(*redis_entry_, time())) facts_.memory.reset();
}

void RequestDriver::begin_fill() {
  facts_.has_begun_fill = true;
  stamp_ = route_->reader.stamp();
  fill_began_ = steady_now();
  requested_ = time();
}

// Being wrong about the row costs only a request to the origin. An entry that is current after the stamp was taken also
// has the read set that a lookup would find.
void RequestDriver::recall_row(const cache::EntryPtr* old) {
  facts_.has_recalled_row = true;
  const auto shows_row = [this](const cache::EntryPtr& entry) {
    if (!route_->is_current(entry, key_)) return false;
    if (!route_->settings.watch.where.empty() && !cache::is_fresh(*entry, requested_)) return false;
    stamp_.read_set = entry->stamp.read_set;
    return true;
  };
  if ((old != nullptr && shows_row(*old)) || shows_row(worker_.tiers.find_any(resource_)) ||
      shows_row(worker_.tiers.find(existence_key(), *request_))) {
    facts_.row = RowState::exists;
    facts_.has_noted_row = true;
  }
}

RequestDriver::Progress RequestDriver::ask_postgres() {
  using Result = keyset::Lookup::Result;
  const auto note = [this](const keyset::Lookup& lookup) {
    facts_.row = lookup.result == Result::found        ? RowState::exists
                 : lookup.result == Result::absent     ? RowState::absent
                 : lookup.result == Result::overloaded ? RowState::overloaded
                                                       : RowState::unknown;
    if (!body_memory::has_room(lookup.json.size())) facts_.row = RowState::overloaded;
    if (facts_.row == RowState::exists) row_json_ = lookup.json;
    stamp_.read_set = lookup.read_set;
    // Nothing could outdate an answer whose joined rows are unknown.
    if (facts_.row == RowState::unknown && route_->settings.watch.has_joins()) stamp_ = {};
  };
  if (!route_->look_up(key_, then(note))) {
    note({});
    return Progress::done;
  }
  count(Event::postgres_lookup);
  return Progress::waiting;
}

cache::EntryPtr RequestDriver::uncacheable_marker() const {
  return cache::make_uncacheable_marker(stamp_, now_, cache::accept_of(*request_, route_->settings.cache));
}

void RequestDriver::note_storable(cache::EntryPtr entry, bool has_lifetime) {
  filled_ = std::move(entry);
  facts_.origin = {.kind = OriginAnswer::Kind::storable,
                   .is_in_memory = true,
                   .has_lifetime = has_lifetime,
                   .is_for_strangers = !cache::is_keyed_by_caller(*request_, route_->settings.cache)};
}

RequestDriver::Progress RequestDriver::probe_as_stranger() {
  std::function<void()> look_again;
  if (facts_.probes_awaited++ == 0) look_again = then_on_loop([] {});
  facts_.serves_strangers = serves_strangers(worker_, *route_, {*request_, *peer_, key_, filled_}, look_again);
  return facts_.serves_strangers ? Progress::done : Progress::waiting;
}

const NotFound& RequestDriver::not_found() const {
  const std::optional<NotFound>& fixed = route_->route->fixed_not_found;
  return fixed ? *fixed : *not_found_;
}

void RequestDriver::recall_not_found() {
  profile_.assign(*request_, sender());
  const RecalledNotFound recalled = route_->not_founds.recall(profile_, key_, arrival_, sends_probes_);
  if (recalled.is_due_for_review) start_learning(worker_, *route_, profile_, key_, nullptr);
  facts_.not_found = recalled.state;
  not_found_ = recalled.answer;
}

RequestDriver::Progress RequestDriver::learn_not_found() {
  ++facts_.probes_awaited;
  const auto look_again = then_on_loop([this] { facts_.not_found.reset(); });
  if (start_learning(worker_, *route_, profile_, key_, look_again)) return Progress::waiting;
  facts_.probes_awaited = kMaxProbeWaits;
  facts_.not_found.reset();
  return Progress::done;
}

}  // namespace bloomgate::gateway
