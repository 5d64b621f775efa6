#include "app/commands/origin_survey.hpp"

#include <fmt/format.h>

#include <optional>

#include "cache/response.hpp"
#include "gateway/not_found/prober.hpp"
#include "gateway/routing/keys.hpp"
#include "http/blocking_client.hpp"

namespace bloomgate::app {
namespace {

using Level = Finding::Level;

using Verdict = gateway::ProbeReport::Verdict;

struct Asked : gateway::Probed {
  std::string target;
  std::string failure;
  bool is_over_https = false;  // since the origin redirects other clients

  bool is_success() const { return status() / 100 == 2; }
  std::string summary() const { return fmt::format("{} for {}", status(), target); }
};

// As the gateway's own probes ask for a client on the internet that has no preferences.
Asked ask_once(http::OriginOptions origin, const gateway::RouteSettings& route, const std::string& key,
               bool over_https) {
  origin.stall_timeout = std::min<Duration>(origin.stall_timeout, 10s);
  http::Request client;
  client.host = route.host;
  gateway::ClientProfile profile;
  profile.assign(client, {.secure = over_https, .client_class = http::AddressClass::global});
  const auto request =
      http::parse_request(gateway::probe_head(route, profile.plain(), key, origin.origins.at(0).authority()));
  if (!request) return {.failure = "the key cannot be written in a request"};
  http::BlockingResult result = http::send_and_wait(origin, "GET", request->target, request->fields);
  return {{{key, std::move(result.response), std::move(result.body)}, result.failure.empty()},
          std::string(request->target),
          result.failure,
          over_https};
}

Asked ask(const http::OriginOptions& origin, gateway::RouteSettings route, const std::string& path,
          const std::string& key) {
  route.path = path;
  Asked asked = ask_once(origin, route, key, false);
  return gateway::redirects_to_https(route, asked) ? ask_once(origin, route, key, true) : std::move(asked);
}

std::string with_slash_toggled(std::string path) {
  const std::size_t end = std::min(path.size(), path.find('?'));
  return end > 1 && path[end - 1] == '/' ? path.erase(end - 1, 1) : path.insert(end, "/");
}

cache::Refusal refusal_to_store(const http::Response& response, const cache::Policy& policy) {
  const http::Request plain_request;
  return cache::refusal_to_store({plain_request, response, policy, {}, wall_now(), wall_now()});
}

class Surveyor {
 public:
  Surveyor(const http::OriginOptions& origin, const gateway::RouteSettings& route,
           const std::vector<postgres::KeyType>& types)
      : origin_(origin), route_(route), types_(types), rules_(route.pattern, route.key_characters) {}

  OriginSurvey run(std::vector<std::string> keys) && {
    std::erase_if(keys, [&](const std::string& key) { return !rules_.is_canonical(gateway::split_key(key), types_); });
    if (keys.empty()) note(Level::warning, "the table offers no canonical key to ask the origin for");
    if (keys.empty() || try_existing(keys)) probe_absent_keys(std::move(keys));
    return std::move(survey_);
  }

 private:
  void note(Level level, std::string text) { survey_.findings.push_back({level, std::move(text)}); }

  // Notes a failure, and then returns false.
  bool answered(const Asked& asked) {
    if (asked.failure.empty()) return true;
    note(Level::fault, fmt::format(R"(the origin does not answer ({}): start it, or mend "upstream")", asked.failure));
    return false;
  }

  // Several, since the origin may hide some rows. False if there is no point in asking more.
  bool try_existing(const std::vector<std::string>& keys) {
    Asked asked;
    for (const std::string& key : keys) {
      asked = ask(origin_, route_, route_.path, key);
      if (!answered(asked)) return false;
      const std::string other_path = with_slash_toggled(route_.path);
      const bool serves_other = ask(origin_, route_, other_path, key).is_success();
      if (asked.is_success()) {
        note(Level::ok, fmt::format("the origin answers {}{}", asked.summary(),
                                    serves_other ? ", with or without a trailing slash" : ""));
        if (asked.is_over_https) {
          note(Level::warning,
               R"(it redirects plain HTTP to HTTPS, so clients must come over "tls", or through a load )"
               R"(balancer that ends TLS and is listed in "trusted_proxies")");
        }
        judge_cacheability(asked.response);
        return true;
      }
      if (serves_other) {
        survey_.better_path = other_path;
        note(Level::fault, fmt::format(R"(the origin answers {}: set "path" to "{}")", asked.summary(), other_path));
        return false;
      }
    }
    return judge_unserved(asked);
  }

  bool judge_unserved(const Asked& asked) {
    if (gateway::redirects_to_https(route_, asked)) {
      note(Level::fault, fmt::format(R"(the origin redirects {} to HTTPS, even with X-Forwarded-Proto: https: make it )"
                                     R"(trust that header from the gateway, or give "upstream" as an https:// URL)",
                                     asked.target));
      return false;
    }
    if (!route_.example_queries.empty() && !route_.example_queries.front().empty()) {
      note(Level::warning,
           fmt::format(R"(the origin answers {}, as it needs a query. Probes send none, so absent keys )"
                       R"(go to the origin unless you set "not_found" and "reveal_existence")",
                       asked.summary()));
      return false;
    }
    if (!asked.asks_for_login()) {
      note(Level::fault,
           fmt::format(R"(the origin answers {}, whose row exists: mend "path", "column" or "host")", asked.summary()));
      return false;
    }
    const bool is_accepted = route_.reveal_existence;
    note(is_accepted ? Level::ok : Level::warning,
         fmt::format("the origin seems to want a login, as it answers {}{}", asked.summary(),
                     is_accepted ? ""
                                 : R"(. A 404 would reveal which keys exist, so none is given; if that is no secret, )"
                                   R"(set "reveal_existence": true)"));
    return false;
  }

  void judge_cacheability(const http::Response& response) {
    const cache::Refusal refusal = refusal_to_store(response, route_.cache);
    if (refusal == cache::Refusal::none) return note(Level::ok, "its answer can be cached");
    if (refusal == cache::Refusal::never_usable && route_.cache.ttl == 0s) {
      return note(Level::warning, R"(its answer is not cached, since "ttl_s" is 0)");
    }
    cache::Policy overriding = route_.cache;
    overriding.override_private = true;
    survey_.needs_override_private = refusal_to_store(response, overriding) == cache::Refusal::none;
    note(
        Level::warning,
        fmt::format("its answer cannot be cached ({}): {}", cache::name_of(refusal),
                    survey_.needs_override_private
                        ? R"(if that is only Rails' default and all callers get the same, set "override_private": true)"
                        : "change the origin's headers, or make do with the filter"));
  }

  void probe_absent_keys(std::vector<std::string> existing) {
    std::string failure;
    const auto ask_origin = [&](const std::string& key, const gateway::ProbeDone& done) {
      const Asked asked = ask(origin_, route_, route_.path, key);
      if (!asked.failure.empty()) failure = asked.failure;
      done(asked);
    };
    const auto judge = [&](const gateway::ProbeReport& report) {
      if (report.answer) {
        return note(Level::ok,
                    fmt::format("the origin answers {} for a key that does not exist{}", report.answer->status(),
                                route_.not_found ? R"(; "not_found" is used instead)" : ""));
      }
      if (!answered({.failure = failure})) return;
      note(report.verdict == Verdict::wants_login ? Level::warning : Level::fault,
           "absent keys would not be answered: " + report.why_not);
    };
    gateway::Prober({.route = route_,
                     .rules = rules_,
                     .types = types_,
                     .existing_keys = std::move(existing),
                     .example_key = std::string(types_.size() - 1, postgres::kKeySeparator),
                     .may_exist = [](std::string_view) { return false; },
                     .ask = ask_origin},
                    judge)
        .start();
  }

  const http::OriginOptions& origin_;
  const gateway::RouteSettings& route_;
  const std::vector<postgres::KeyType>& types_;
  gateway::KeyRules rules_;
  OriginSurvey survey_;
};

}  // namespace

OriginSurvey survey_origin(const http::OriginOptions& origin, const gateway::RouteSettings& route,
                           const std::vector<postgres::KeyType>& types, const std::vector<std::string>& keys) {
  return Surveyor(origin, route, types).run(keys);
}

std::vector<std::string> find_sibling_paths(const http::OriginOptions& origin, const gateway::RouteSettings& route) {
  std::vector<std::string> served;
  if (ask(origin, route, route.path, "no-such-key-anywhere").status() != 404) return served;
  for (const char* word : {"all", "count", "featured", "latest", "me", "new", "popular", "search"}) {
    if (const Asked asked = ask(origin, route, route.path, word); asked.failure.empty() && asked.status() != 404) {
      served.emplace_back(word);
    }
  }
  return served;
}

}  // namespace bloomgate::app
