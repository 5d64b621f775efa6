#include "gateway/request/decision.hpp"

#include <gtest/gtest.h>

#include <functional>
#include <map>
#include <random>

namespace bloomgate::gateway {
namespace {

using keyset::Presence;
using Kind = OriginAnswer::Kind;
using enum Step;

constexpr WallTime kNow{1000h};
const cache::Policy kPolicy;
const cache::Policy kLenient{.stale_if_error = 1h};
const cache::EntryPtr kFresh = cache::make_json_entry("{}", kPolicy, {}, kNow);
const cache::EntryPtr kExpired = cache::make_json_entry("{}", kLenient, {}, kNow - 2min);
const cache::EntryPtr kMarker = cache::make_uncacheable_marker({}, kNow);

// What each step would find. By default: a row that exists and is not cached, on an origin that serves everyone.
struct World {
  Facts facts{.route = {.policy = &kPolicy}, .filled = &kFresh};
  bool is_proven = true;
  Presence presence = Presence::maybe;
  cache::Inspection headers;
  Candidate memory;
  Absence absence;
  Candidate redis;
  std::optional<JoinedFill> other_fill;
  RowState row = RowState::exists;
  OriginAnswer origin{.kind = Kind::storable, .is_in_memory = true};
  bool serves_strangers = true;
  NotFoundState not_found = NotFoundState::known;
  RateLimit rate_limit = RateLimit::passed;

  std::vector<Step> steps;

  Decision run() {
    for (;;) {
      const Decision decision = decide(facts, kNow);
      steps.push_back(decision.step);
      if (decision.is_answer() || steps.size() > 40) return decision;
      take(decision.step);
    }
  }

  bool took(Step step) const { return std::ranges::count(steps, step) > 0; }

  void take(Step step) {
    const std::map<Step, std::function<void()>> effects{
        {wait_at_fence, [&] { facts.is_proven = is_proven; }},
        {ask_filter, [&] { facts.presence = presence; }},
        {ask_last_filter, [&] { facts.last_filter = presence; }},
        {key_by_request, [&] { facts.headers = headers; }},
        {key_by_row, [&] { facts.headers.emplace(); }},
        {read_memory, [&] { facts.memory = memory; }},
        {read_null_entries, [&] { facts.absence = absence; }},
        {read_redis, [&] { facts.redis = redis; }},
        {recall_row, [&] { facts.has_recalled_row = true; }},
        {ask_postgres, [&] { facts.row = row; }},
        {recall_not_found, [&] { facts.not_found = not_found; }},
        {charge_client, [&] { facts.rate_limit = rate_limit; }},
        {join_fill, [&] { join(); }},
        {begin_fill, [&] { facts.has_begun_fill = true; }},
        {store_absence, [&] { facts.has_noted_row = true; }},
        {store_row, [&] { facts.has_noted_row = true; }},
        {note_existence, [&] { facts.has_noted_row = true; }},
        {ask_origin, [&] { facts.origin = origin; }},
        {probe_as_stranger, [&] { facts.serves_strangers = serves_strangers; }},
        {store_answer, [&] { facts.has_kept_answer = true; }},
        {note_uncacheable, [&] { facts.has_kept_answer = true; }},
        {learn_not_found, [&] { ++facts.probes_awaited; }},
    };
    effects.at(step)();
  }

  void join() {
    facts.joined = other_fill;
    facts.leads_fill = !other_fill;
    facts.joins += other_fill ? 1 : 0;
  }
};

TEST(Decision, TheStepsOfAnAbsentKeyAHitAndAMiss) {
  World absent{.presence = Presence::absent};
  absent.run();
  EXPECT_EQ(absent.steps, (std::vector{wait_at_fence, ask_filter, recall_not_found, send_not_found}));

  World hit{.memory = {&kFresh, true}};
  hit.run();
  EXPECT_EQ(hit.steps, (std::vector{wait_at_fence, ask_filter, key_by_request, read_memory, send_entry}));

  World miss;
  miss.run();
  EXPECT_EQ(miss.steps, (std::vector{wait_at_fence, ask_filter, key_by_request, read_memory, read_null_entries,
                                     read_redis, join_fill, begin_fill, recall_row, ask_postgres, note_existence,
                                     ask_origin, probe_as_stranger, store_answer, send_entry}));
}

struct Case {
  const char* name;
  std::function<void(World&)> arrange;
  Outcome outcome;
  Reason reason;
};

void lacks(World& world) {
  world.presence = Presence::absent;
}

void origin_is_down(World& world) {
  world.facts.route.policy = &kLenient;
  world.origin = {.kind = Kind::failed};
}

TEST(Decision, OutcomesAndReasons) {
  const std::vector<Case> cases{
      {"off", [](World& w) { w.facts.route.is_off = true; }, Outcome::proxied, Reason::switched_off},
      {"fault", [](World& w) { w.facts.route.has_fault = true; }, Outcome::proxied, Reason::route_fault},
      {"excepted", [](World& w) { w.facts.key = KeyForm::excepted; }, Outcome::proxied, Reason::excepted},
      {"write", [](World& w) { w.facts.is_read = false; }, Outcome::proxied, Reason::not_guarded},
      {"write, absent",
       [](World& w) {
         lacks(w);
         w.facts.is_read = false;
       },
       Outcome::narrow, Reason::absent_key},
      {"sub-path, absent",
       [](World& w) {
         lacks(w);
         w.facts.key = KeyForm::sub_path;
       },
       Outcome::narrow, Reason::absent_key},
      {"untyped", [](World& w) { w.facts.key = KeyForm::untyped; }, Outcome::narrow, Reason::loading},
      {"odd, held", [](World& w) { w.facts.key = KeyForm::odd; }, Outcome::bypass, Reason::odd_key},
      {"near, absent",
       [](World& w) {
         lacks(w);
         w.facts.key = KeyForm::near;
       },
       Outcome::narrow, Reason::near_miss},
      {"odd, rejected",
       [](World& w) {
         w.facts.key = KeyForm::odd;
         w.facts.route.rejects_odd_keys = true;
       },
       Outcome::odd_key, Reason::odd_key},
      {"login", [](World& w) { w.facts.has_login = true; }, Outcome::bypass, Reason::login},
      {"absent", lacks, Outcome::filter, Reason::filter_lacks_key},
      {"absent, unproven",
       [](World& w) {
         lacks(w);
         w.is_proven = false;
       },
       Outcome::origin, Reason::filled},
      {"404 refused",
       [](World& w) {
         lacks(w);
         w.not_found = NotFoundState::refused;
       },
       Outcome::narrow, Reason::unlearned},
      {"404 unknown",
       [](World& w) {
         lacks(w);
         w.not_found = NotFoundState::unknown;
       },
       Outcome::narrow, Reason::unlearned},
      {"the site's 404",
       [](World& w) {
         lacks(w);
         w.not_found = NotFoundState::known_for_site;
       },
       Outcome::filter, Reason::filter_lacks_key},
      {"exception",
       [](World& w) {
         lacks(w);
         w.not_found = NotFoundState::exception;
       },
       Outcome::bypass, Reason::exception},
      {"null",
       [](World& w) {
         w.absence = {Outcome::null, kNow + 1s};
       },
       Outcome::null, Reason::remembered_absent},
      {"expired null",
       [](World& w) {
         w.absence = {Outcome::null, kNow};
       },
       Outcome::origin, Reason::filled},
      {"no row", [](World& w) { w.row = RowState::absent; }, Outcome::postgres, Reason::lookup_found_none},
      {"redis",
       [](World& w) {
         w.redis = {&kFresh, true};
       },
       Outcome::redis, Reason::in_redis},
      {"changed",
       [](World& w) {
         w.memory = {&kFresh, false};
       },
       Outcome::origin, Reason::filled},
      {"expired",
       [](World& w) {
         w.memory = {&kExpired, true};
       },
       Outcome::origin, Reason::filled},
      {"marker",
       [](World& w) {
         w.memory = {&kMarker, true};
       },
       Outcome::bypass, Reason::uncacheable},
      {"cookie", [](World& w) { w.headers.bypass = cache::Bypass::cookie; }, Outcome::bypass, Reason::headers},
      {"only-if-cached", [](World& w) { w.headers.directives.only_if_cached = true; }, Outcome::error,
       Reason::not_cached},
      {"joined",
       [](World& w) {
         w.other_fill = {.end = FillEnd::entry, .result = {&kFresh, true}};
       },
       Outcome::memory, Reason::joined_fill},
      {"joined, changed",
       [](World& w) {
         w.other_fill = {.end = FillEnd::entry, .result = {&kFresh, false}};
       },
       Outcome::origin, Reason::filled},
      {"joined, private", [](World& w) { w.other_fill = {.end = FillEnd::unshareable}; }, Outcome::bypass,
       Reason::uncacheable},
      {"stale",
       [](World& w) {
         origin_is_down(w);
         w.is_proven = false;
         w.memory = {&kExpired, true};
       },
       Outcome::stale, Reason::origin_failed},
      {"stale, deleted",
       [](World& w) {
         origin_is_down(w);
         w.is_proven = false;
         w.memory = {&kExpired, false};
       },
       Outcome::error, Reason::origin_failed},
      {"no PostgreSQL",
       [](World& w) {
         lacks(w);
         w.is_proven = false;
         w.row = RowState::unknown;
       },
       Outcome::narrow, Reason::postgres_down},
      {"query", [](World& w) { w.facts.route.is_served_by_query = true; }, Outcome::postgres, Reason::filled},
      {"query, no PostgreSQL",
       [](World& w) {
         w.facts.route.is_served_by_query = true;
         w.row = RowState::unknown;
       },
       Outcome::shed, Reason::postgres_down},
      {"limited",
       [](World& w) {
         w.facts.rate_limit = RateLimit::not_charged_yet;
         w.rate_limit = RateLimit::exceeded;
       },
       Outcome::limited, Reason::rate_limit},
  };
  for (const Case& each : cases) {
    World world;
    each.arrange(world);
    const Decision decision = world.run();
    EXPECT_EQ(name_of(decision.outcome), name_of(each.outcome)) << each.name;
    EXPECT_EQ(decision.reason, each.reason) << each.name;
  }
}

World random_world(std::mt19937& random) {
  const auto one_in = [&](unsigned n) { return random() % n == 0; };
  const auto any = [&]<class Enum>(Enum last) {
    return static_cast<Enum>(random() % (static_cast<unsigned>(last) + 1));
  };
  const auto candidate = [&](bool may_be_marker) {
    const std::array entries{&kFresh, &kExpired, &kMarker};
    return one_in(2) ? Candidate{} : Candidate{entries.at(random() % (may_be_marker ? 3 : 2)), one_in(2)};
  };
  World world;
  world.facts.route = {one_in(20), one_in(20), true, one_in(4), one_in(2), one_in(2), one_in(2) ? &kPolicy : &kLenient};
  world.facts.key = one_in(2) ? KeyForm::canonical : std::max(any(KeyForm::excepted), KeyForm::sub_path);
  if (world.facts.key == KeyForm::list) world.facts.route.is_served_by_query = false;
  world.facts.is_read = !one_in(10);
  world.facts.rate_limit = one_in(4) ? RateLimit::not_charged_yet : RateLimit::passed;
  world.is_proven = !one_in(4);
  world.presence = any(Presence::unknown);
  world.headers.bypass = one_in(4) ? cache::Bypass::cookie : cache::Bypass::none;
  world.memory = candidate(true);
  world.redis = candidate(false);
  if (one_in(4)) world.absence.until = kNow + 1s;
  if (one_in(4)) world.other_fill = {.end = any(FillEnd::failed), .result = candidate(false)};
  world.row = any(RowState::unknown);
  world.origin = {.kind = any(Kind::storable), .is_in_memory = one_in(2), .has_lifetime = one_in(2)};
  world.serves_strangers = one_in(2);
  world.not_found = any(NotFoundState::many_exceptions);
  return world;
}

TEST(Decision, NoWorldBreaksThePromise) {
  std::mt19937 random(7);
  for (int i = 0; i < 20'000; ++i) {
    World w = random_world(random);
    const Decision decision = w.run();
    SCOPED_TRACE(i);
    ASSERT_TRUE(decision.is_answer());
    if (decision.step == send_not_found && decision.outcome != Outcome::odd_key) {
      const bool is_remembered = w.presence == Presence::absent || w.absence.until > kNow;
      ASSERT_TRUE(w.facts.is_read && w.facts.key == KeyForm::canonical);
      ASSERT_TRUE((w.is_proven && is_remembered) || w.facts.row == RowState::absent);
    }
    if (decision.outcome == Outcome::memory || decision.outcome == Outcome::redis) {
      ASSERT_TRUE(w.is_proven && *decision.entry == kFresh && w.facts.headers->bypass == cache::Bypass::none);
    }
    if (w.took(store_answer)) {
      ASSERT_TRUE(w.origin.has_lifetime || (w.facts.route.may_set_lifetimes && w.serves_strangers));
    }
  }
}

}  // namespace
}  // namespace bloomgate::gateway
