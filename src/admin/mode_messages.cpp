#include "admin/mode_messages.hpp"

#include <nlohmann/json.hpp>

#include "admin/call.hpp"
#include "admin/modes.hpp"

namespace bloomgate::admin {
namespace {

std::string ascii_text(const Json& json) {
  return json.dump(-1, ' ', true, Json::error_handler_t::replace);
}

// A mode of a later version is taken for the safest.
gateway::Mode mode_from(const Json& name) {
  return parse_mode(name.get<std::string>()).value_or(gateway::Mode::off);
}

Json switches_json(const gateway::ModeSwitches& switches) {
  Json json = Json::object();
  for (const auto& [route, made] : switches.by_route) {
    json[route] = {{"mode", name_of(made.mode)}, {"time_ns", Duration(made.time.time_since_epoch()).count()}};
    if (made.raised_from) json[route]["raised_from"] = name_of(*made.raised_from);
  }
  return json;
}

gateway::ModeSwitches switches_from(const Json& json) {
  gateway::ModeSwitches switches;
  for (const auto& [route, made] : json.items()) {
    gateway::ModeSwitch& read = switches.by_route[route];
    read = {WallTime(Duration(made.at("time_ns").get<Duration::rep>())), mode_from(made.at("mode"))};
    if (made.contains("raised_from")) read.raised_from = mode_from(made.at("raised_from"));
  }
  return switches;
}

}  // namespace

std::string encode(const gateway::ModeSwitches& switches) {
  return switches.by_route.empty() ? "" : ascii_text(switches_json(switches));
}

gateway::ModeSwitches decode_switches(const std::string& text) try {
  return switches_from(Json::parse(text));
} catch (const Json::exception&) {
  return {};
}

std::string encode(const Announcement& announcement) {
  Json modes = Json::object();
  for (const auto& [route, mode] : announcement.modes) modes[route] = name_of(mode);
  return ascii_text(
      {{"replica", announcement.replica}, {"modes", modes}, {"switches", switches_json(announcement.switches)}});
}

std::optional<Announcement> decode_announcement(const std::string& text) try {
  const Json json = Json::parse(text);
  Announcement heard{.replica = json.at("replica").get<std::string>(), .switches = switches_from(json.at("switches"))};
  for (const auto& [route, mode] : json.at("modes").items()) heard.modes[route] = mode_from(mode);
  return heard;
} catch (const Json::exception&) {
  return std::nullopt;
}

}  // namespace bloomgate::admin
