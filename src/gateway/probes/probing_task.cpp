#include "gateway/probes/probing_task.hpp"

#include <re2/re2.h>

#include "cache/header_roles.hpp"

namespace bloomgate::gateway {

void ProbingTask::probe(const ClientProfile& profile, const std::string& key, ProbeDone done) {
  constexpr std::size_t kMaxBody = 512 * 1024;
  send(probe_head(route_->settings, profile, key, worker_.origin.default_host()), kMaxBody,
       [key, done = std::move(done)](Probed probed) {
         probed.key = key;
         done(probed);
       });
}

void ProbingTask::send(std::string head, std::size_t max_body, ProbeDone done) {
  const auto deliver = [this, done = std::move(done)](http::Fetched fetched) {
    Probed probed{{{}, std::move(fetched.response), std::move(fetched.body)}, fetched.is_whole()};
    if (fetched.failure) probed.response.status = 0;
    worker_.loop.post([done, probed = std::move(probed)] { done(probed); });
  };
  if (head.empty()) return deliver({.failure = http::OriginFailure::broken});
  route_->count(Event::probe);
  fetch_ = std::make_unique<http::Fetch>(worker_.origin, max_body, deliver);
  fetch_->start(std::move(head));
}

void ProbingTask::after_clock_tick(std::function<void()> next) {
  tick_timer_.emplace(worker_.loop, std::move(next)).expire_after(1100ms);
}

std::string ProbingTask::replay_head(const Sample& sample, std::string_view purpose, bool as_stranger) const {
  static const RE2 client_of_forwarded("(?i)\\bfor=[^;,]*");
  const cache::Entry& entry = *sample.entry;
  const http::Fields vary{{"Vary", entry.vary}};
  http::Sender sender = worker_.sender_of(sample.request, sample.peer);
  if (as_stranger) sender.address = http::stranger_of(sender.client_class);

  std::string forwarded = sample.request.fields.joined("Forwarded");
  if (as_stranger) RE2::GlobalReplace(&forwarded, client_of_forwarded, "for=" + std::string(sender.address));
  cache::FillRequest request(sample.request, route_->settings.cache);
  http::Fields& fields = request.fields;
  for (http::Field& field : fields) {
    const bool is_unkeyed = cache::is_unkeyed(field.name, route_->settings.cache) && !vary.lists("Vary", field.name);
    if (as_stranger && is_unkeyed && http::is_client_address_field(field.name))
      field.value = http::stranger_of(sender.claimed_class);
  }
  std::erase_if(fields, [&](const http::Field& field) {
    if (iequals(field.name, "Forwarded")) return true;
    if (iequals(field.name, "Accept") && !entry.accept.empty()) return true;
    if (http::is_client_address_field(field.name)) return false;
    const bool is_harmless = cache::look_up_header(field.name).role == cache::Role::harmless &&
                             cache::is_unkeyed(field.name, route_->settings.cache) && !vary.lists("Vary", field.name);
    return is_harmless && (as_stranger || iequals(field.name, "User-Agent"));
  });
  // The entry suits clients to whom the origin would give another type or encoding, so it is asked for by its own.
  if (!entry.accept.empty()) fields.push_back({"Accept", entry.accept});
  request.accept_only(entry.content_encoding);
  if (!forwarded.empty()) fields.push_back({"Forwarded", forwarded});
  if (!fields.has("User-Agent") && !vary.lists("Vary", "User-Agent")) fields.push_back({"User-Agent", kProbeAgent});
  fields.push_back({"Bloomgate-Replay", purpose});
  return http::head_for_origin(request, "GET", fields, sender, worker_.origin.default_host());
}

}  // namespace bloomgate::gateway
