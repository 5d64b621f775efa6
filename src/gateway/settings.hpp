#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/token_bucket.hpp"
#include "cache/options.hpp"
#include "http/origin_options.hpp"
#include "http/server.hpp"
#include "keyset/spec.hpp"
#include "redis/options.hpp"

namespace bloomgate::gateway {

enum class Mode { enforce, observe, off };

struct FixedAnswer {
  int status = 404;
  std::vector<std::pair<std::string, std::string>> headers;
  std::string body;

  bool operator==(const FixedAnswer&) const = default;
};

struct Preload {
  std::string query;  // its columns are a key's parts
  std::string host;   // Host and headers are part of what an entry is stored under
  std::vector<std::pair<std::string, std::string>> headers{{"Accept", "*/*"}};
  double per_second = 100;
  std::size_t limit = 100'000;

  bool operator==(const Preload&) const = default;
};

// What a text key may hold besides letters, digits, _ and -.
struct KeyCharacters {
  std::string punctuation;
  bool unicode = false;

  bool has_any() const { return unicode || !punctuation.empty(); }
};

struct RouteSettings {
  std::string name;  // unique; used in metrics and the admin API
  std::string host;  // empty: any
  // "/products/{id}", "/orders/{order}/items/{product}" or "/product?id={id}". The key's parts are those of
  // `key_from_headers`, then the placeholders, in the order of the key's columns.
  std::string path;
  std::vector<std::string> key_from_headers;
  keyset::WatchSpec watch;                   // with a query, PostgreSQL is the route's source
  bool states_dependencies = false;          // the config has depends_on, if only an empty one
  bool states_ttl = false;                   // it has ttl_s: the operator accepts answers of that age
  std::vector<std::string> example_queries;  // for `check` to send
  cache::Policy cache;
  Duration max_staleness = 0s;
  Duration settle = 1s;
  std::string pattern;                             // RE2, for the whole of each text part
  std::optional<std::vector<std::string>> except;  // values of a placeholder, or whole paths, that are not keys
  KeyCharacters key_characters;
  bool reject_odd_keys = false;
  std::optional<FixedAnswer> not_found;
  bool reveal_existence = false;
  Mode mode = Mode::enforce;
  std::optional<Preload> preload;
};

// What the catalog says of a route's tables.
struct TableState {
  bool is_known = false;
  std::string fault;  // why the route cannot be protected, with the mend
  std::vector<postgres::KeyType> key_types;
  std::vector<std::string> sample_keys;  // for probes, until the filter has some
  std::string unlisted_joins;            // if the table has foreign keys and the route no depends_on: what to write
};

// Ceilings, on top of what the lane finds that the origin has room for.
struct NarrowLaneSettings {
  std::optional<std::size_t> max_concurrent;
  std::optional<double> errors_per_second;
};

struct RateLimitSettings {
  Rate rate;
  bool misses_only = false;  // charge only guarded requests for keys that are absent or not cached
};

struct Settings {
  // These need a restart to change.
  net::Endpoint listen;
  std::size_t threads = 1;
  bool io_uring = true;
  std::optional<redis::Options> redis;
  cache::StoreOptions store;

  std::optional<net::TlsIdentity> tls;
  http::OriginOptions origin;
  http::ServerLimits clients;
  std::vector<net::Network> trusted_proxies;
  NarrowLaneSettings narrow_lane;
  std::optional<RateLimitSettings> rate_limit;
  bool debug_headers = false;
  std::vector<RouteSettings> routes;
};

// Throws SetupError, starting with the name of the route's field at fault, for a bad template, pattern or answer.
void validate(const RouteSettings& route);

// The same for what depends on the key's types, such as a text key without `pattern`.
void validate(const RouteSettings& route, const std::vector<postgres::KeyType>& types);

}  // namespace bloomgate::gateway
