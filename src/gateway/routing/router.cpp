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

void Router::assign(std::vector<std::shared_ptr<WorkerRoute>> guards) {
  guards_ = std::move(guards);
  std::stable_partition(guards_.begin(), guards_.end(),
                        [](const auto& guard) { return !guard->settings.host.empty(); });
}

const Match& Router::match(const http::Request& request, std::string_view target) {
  target_.assign(target);
  best_.kind = Match::Kind::none;
  best_.guard = nullptr;
  for (const bool loosely : {false, true}) {
    for (const auto& guard : guards_) {
      // A route for this host hides those for any host, which would look in another table.
      if (best_.guard != nullptr && !best_.guard->settings.host.empty() && guard->settings.host.empty()) break;
      const Match::Kind kind = judge(*guard, request, loosely);
      if (kind <= best_.kind) continue;
      best_.kind = kind;
      best_.guard = guard.get();
      best_.parts.swap(parts_);
      if (kind >= Match::Kind::keyed || kind == Match::Kind::untyped) return best_;
    }
    if (best_.guard != nullptr) break;
  }
  return best_;
}

Match::Kind Router::judge(WorkerRoute& guard, const http::Request& request, bool loosely) {
  const Route& route = *guard.route;
  const auto& key_headers = route.settings.key_from_headers;
  parts_.resize(key_headers.size());
  auto fit = PathTemplate::Fit::none;
  if (!loosely) {
    fit = route.path.fit(target_, parts_);
  } else if (route.path.fits_loosely(target_, parts_)) {
    fit = PathTemplate::Fit::near;
  }
  if (fit == PathTemplate::Fit::none || !route.applies_to(request.host)) return Match::Kind::none;

  for (std::size_t i = 0; i < key_headers.size(); ++i) {
    parts_[i] = request.fields.find(key_headers[i]).value_or("");
    const auto is_it = [&](const http::Field& field) { return iequals(field.name, key_headers[i]); };
    if (std::ranges::count_if(request.fields, is_it) != 1) fit = PathTemplate::Fit::near;
  }
  if (is_excepted(route.settings, target_.path(), parts_)) return Match::Kind::excepted;
  if (fit == PathTemplate::Fit::near) return Match::Kind::near;
  const KeyTypes types = guard.reader.key_types();
  if (types.empty()) return Match::Kind::untyped;
  return guard.rules.is_canonical(parts_, types) ? Match::Kind::keyed : Match::Kind::odd;
}

}  // namespace bloomgate::gateway
