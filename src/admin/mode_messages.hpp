#pragma once

#include <map>
#include <optional>
#include <string>

#include "gateway/mode_switches.hpp"

// How switches are stored and passed between replicas: as JSON in ASCII, which every database encoding can hold.
namespace bloomgate::admin {

// What a replica tells the others.
struct Announcement {
  std::string replica;  // its host and port
  std::map<std::string, gateway::Mode> modes;
  gateway::ModeSwitches switches;
};

std::string encode(const gateway::ModeSwitches& switches);
// None if the text is anything else.
gateway::ModeSwitches decode_switches(const std::string& text);

std::string encode(const Announcement& announcement);
std::optional<Announcement> decode_announcement(const std::string& text);

}  // namespace bloomgate::admin
