#include "gateway/routing/router.hpp"

namespace bloomgate::gateway {
namespace {

bool is_excepted(const RouteSettings& route, std::string_view path, const Parts& parts) {
  return route.except && std::ranges::any_of(*route.except, [&](std::string_view sibling) {
           const auto is_it = [sibling](std::string_view text) { return iequals(text, sibling); };
           return is_it(path) || std::ranges::any_of(parts, is_it);
         });
}

}  // namespace

void Router::assign(std::vector<std::shared_ptr<WorkerRoute>> routes) {
  routes_ = std::move(routes);
  // A list with a fixed path, such as /products/search, comes before a route that would take its last word for a key.
  std::ranges::stable_sort(routes_, {}, [](const auto& route) {
    return std::pair(route->settings.host.empty(),
                     route->route->path.placeholders() > 0 || route->settings.watch.keys.has_key());
  });
}

const Match& Router::match(const http::Request& request, std::string_view target) {
  target_.assign(target);
  best_.form = KeyForm::no_match;
  best_.route = nullptr;
  for (const bool loosely : {false, true}) {
    for (const auto& route : routes_) {
      // A route for this host hides those for any host, which would look in another table.
      if (best_.route != nullptr && !best_.route->settings.host.empty() && route->settings.host.empty()) break;
      const KeyForm form = judge(*route, request, loosely);
      if (form <= best_.form) continue;
      best_.form = form;
      best_.route = route.get();
      best_.parts.swap(parts_);
      if (form >= KeyForm::untyped) return best_;
    }
    if (best_.route != nullptr) break;
  }
  return best_;
}

KeyForm Router::judge(WorkerRoute& route, const http::Request& request, bool loosely) {
  using Fit = PathTemplate::Fit;
  const RouteSettings& settings = route.settings;
  const auto& key_headers = settings.key_from_headers;
  parts_.resize(key_headers.size());
  const PathTemplate& path = route.route->path;
  Fit fit = loosely ? path.fit_loosely(target_, parts_) : path.fit(target_, parts_);
  if (fit == Fit::none || !route.route->applies_to(request.host)) return KeyForm::no_match;
  if (!settings.watch.keys.has_key() && fit != Fit::exact) return KeyForm::no_match;

  for (std::size_t i = 0; i < key_headers.size(); ++i) {
    parts_[i] = request.fields.find(key_headers[i]).value_or("");
    const auto is_it = [&](const http::Field& field) { return iequals(field.name, key_headers[i]); };
    if (std::ranges::count_if(request.fields, is_it) != 1) fit = std::min(fit, Fit::near);
  }
  if (is_excepted(settings, target_.path(), parts_))
    return fit == Fit::sub_path ? KeyForm::no_match : KeyForm::excepted;
  if (fit != Fit::exact) return fit == Fit::near ? KeyForm::near : KeyForm::sub_path;
  if (!settings.watch.keys.has_key()) return KeyForm::list;
  const KeyTypes types = route.key_types();
  if (types.empty()) return KeyForm::untyped;
  if (settings.key_characters.has_any()) {
    // Nobody decodes a header, and in a query + may stand for a space.
    const auto has = [](char c) {
      return [c](std::string_view part) { return part.find(c) != std::string_view::npos; };
    };
    const auto in_headers = std::span(parts_).first(key_headers.size());
    const auto in_query = std::span(parts_).last(path.placeholders_in_query());
    if (std::ranges::any_of(in_headers, has('%')) || std::ranges::any_of(in_query, has('+'))) return KeyForm::odd;
  }
  return route.rules.is_canonical(parts_, types) ? KeyForm::canonical : KeyForm::odd;
}

}  // namespace bloomgate::gateway
