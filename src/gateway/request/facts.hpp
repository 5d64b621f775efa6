#pragma once

#include <cstdint>
#include <optional>

#include "cache/entry.hpp"
#include "cache/request.hpp"
#include "gateway/routing/key_form.hpp"
#include "gateway/stats.hpp"
#include "http/origin_call.hpp"
#include "keyset/watch_reader.hpp"

// What is known of one request. An empty optional has not been found out yet, and a step of decision.hpp fills it.
namespace bloomgate::gateway {

struct RouteFacts {
  bool is_off = false;
  bool has_fault = false;           // a table, a privilege or the feed was missing at the start, and still is
  bool has_origin = true;           // the gateway has one at all
  bool is_served_by_query = false;  // "source": "postgres"
  bool rejects_odd_keys = false;
  bool may_set_lifetimes = true;  // it may store an answer that the origin gave no lifetime
  const cache::Policy* policy = nullptr;
  bool rarely_shares = false;  // its latest fills could not be stored
};

// An entry that was found for the request.
struct Candidate {
  const cache::EntryPtr* entry = nullptr;  // null if there is none
  bool is_current = false;                 // by the latest poll, none of its rows has changed
};

// A current null entry or tombstone.
struct Absence {
  Outcome outcome = Outcome::null;
  WallTime until = WallTime::min();
};

// How a fill ended, for the requests that joined it.
enum class FillEnd : std::uint8_t {
  abandoned,
  entry,         // with a response or a null entry
  unshareable,   // the origin's answer was for one client only
  origin_error,  // the same, and it was an error
  undecided,     // PostgreSQL did not answer
  failed,
};

struct JoinedFill {
  FillEnd end = FillEnd::abandoned;
  http::OriginFailure failure = http::OriginFailure::broken;
  Candidate result;          // none if Vary makes it another variant
  bool began_after = false;  // after this request arrived, so that its result is new enough whatever else holds
};

enum class RowState : std::uint8_t {
  exists,
  absent,
  overloaded,  // too many lookups are waiting
  unknown,     // PostgreSQL did not answer
};

struct OriginAnswer {
  enum class Kind : std::uint8_t {
    failed,
    server_error,
    not_storable,
    storable,
  };

  Kind kind = Kind::failed;
  http::OriginFailure failure = http::OriginFailure::broken;
  bool is_in_memory = false;     // if not, the rest of it is still to come from the origin
  bool has_lifetime = false;     // from the origin
  bool is_for_strangers = true;  // the cache key holds neither the client's address nor a credential
  bool is_too_much = false;      // all of a body, for a client that asked for less
};

// What probes have shown of the origin's answer for an absent key.
enum class NotFoundState : std::uint8_t {
  known,
  known_for_site,  // but not for this client's Accept, Accept-Language and Origin
  unknown,
  refused,          // the origin must answer for itself
  exception,        // it serves this key though the table lacks it
  many_exceptions,  // it serves so many such keys that the table is evidently not the whole truth
};

enum class RateLimit : std::uint8_t { passed, not_charged_yet, exceeded };

struct Facts {
  RouteFacts route;
  KeyForm key = KeyForm::canonical;
  bool is_read = true;     // GET or HEAD
  bool has_client = true;  // if not, the gateway made it, to fill the cache
  bool has_login = false;  // its connection is logged in at the origin, by NTLM or the like
  RateLimit rate_limit = RateLimit::passed;

  std::optional<bool> is_proven;  // the fence was passed, so what follows reflects every commit before the request
  std::optional<keyset::Presence> presence;
  std::optional<keyset::Presence> last_filter;  // what the latest filter says, trusted or not

  std::optional<cache::Inspection> headers;
  std::optional<Candidate> memory;
  std::optional<Absence> absence;
  std::optional<Candidate> redis;

  int joins = 0;
  std::optional<JoinedFill> joined;
  bool leads_fill = false;
  bool has_begun_fill = false;
  bool has_recalled_row = false;
  std::optional<RowState> row;
  bool has_noted_row = false;
  std::optional<OriginAnswer> origin;
  std::optional<bool> serves_strangers;
  bool has_kept_answer = false;  // it is stored, or noted as uncacheable
  const cache::EntryPtr* filled = nullptr;

  std::optional<NotFoundState> not_found;
  int probes_awaited = 0;
};

}  // namespace bloomgate::gateway
