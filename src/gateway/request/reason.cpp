#include "gateway/request/reason.hpp"

#include <algorithm>
#include <array>

namespace bloomgate::gateway {
namespace {

struct Wording {
  Reason reason;
  std::string_view name;
  std::string_view sentence;
};

constexpr auto kWordings = std::to_array<Wording>({
    {Reason::none, "none", ""},
    {Reason::switched_off, "switched_off", "The route is switched off."},
    {Reason::route_fault, "route_fault", "The route cannot be protected; its status says why."},
    {Reason::excepted, "excepted", "The path is listed in except."},
    {Reason::not_guarded, "not_guarded", "The route guards only GET and HEAD on its own path."},
    {Reason::loading, "loading", "The table has not been seen yet."},
    {Reason::odd_key, "odd_key", "The key is not in canonical form."},
    {Reason::near_miss, "near_miss",
     "The request differs from the route's template in case, slashes or repeated keys."},
    {Reason::absent_key, "absent_key", "The filter lacks the key, but only the origin can answer this method or path."},
    {Reason::filter_lacks_key, "filter_lacks_key", "The filter lacks the key, so no such row exists."},
    {Reason::remembered_absent, "remembered_absent", "PostgreSQL found no such row, and the key is untouched since."},
    {Reason::lookup_found_none, "lookup_found_none",
     "The filter cannot rule the key out, but PostgreSQL has no such row."},
    {Reason::exception, "exception",
     "No such row exists, but probes found the origin serving keys that the table lacks."},
    {Reason::unlearned, "unlearned", "No such row exists, but the origin's 404 for this client could not be learned."},
    {Reason::login, "authorization", "The client's connection is logged in at the origin."},
    {Reason::headers, "headers", "The request bypasses the cache."},
    {Reason::uncacheable, "uncacheable", "The origin's last answer could not be stored."},
    {Reason::not_cached, "not_cached", "No valid entry is cached, and the request says only-if-cached."},
    {Reason::in_memory, "in_memory", "Memory holds a fresh entry, and its rows are untouched since it was fetched."},
    {Reason::in_redis, "in_redis", "Redis holds a fresh entry, and its rows are untouched since it was fetched."},
    {Reason::revalidating, "revalidating",
     "The entry has expired, but its rows are untouched and the origin allows its use while it is fetched again."},
    {Reason::joined_fill, "joined_fill", "Another request fetched the answer meanwhile."},
    {Reason::filled, "filled", "The answer is fetched, since no valid entry is cached."},
    {Reason::rate_limit, "rate_limit", "The client is over its rate limit."},
    {Reason::postgres_down, "postgres_down", "PostgreSQL does not answer, so nothing can be proved."},
    {Reason::origin_failed, "origin_failed", "The origin failed."},
});

static_assert(std::ranges::is_sorted(kWordings, {}, &Wording::reason) &&
              kWordings.size() == static_cast<std::size_t>(Reason::origin_failed) + 1);

}  // namespace

std::string_view name_of(Reason reason) {
  return kWordings.at(static_cast<std::size_t>(reason)).name;
}

std::string_view describe(Reason reason) {
  return kWordings.at(static_cast<std::size_t>(reason)).sentence;
}

}  // namespace bloomgate::gateway
