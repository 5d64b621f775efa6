#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// The one judgement of what is wrong, for the status page, `bloomgate status`, the metrics and the alerts.
namespace bloomgate::admin {

struct Report;

// `passive` is no fault: the config asks a route only to observe, or to forward.
enum class Level : std::uint8_t { ok, passive, warning, critical };

constexpr std::string_view name_of(Level level) {
  return std::to_array<std::string_view>({"ok", "passive", "warning", "critical"}).at(static_cast<std::size_t>(level));
}

// Something that was looked for.
struct Check {
  std::string_view kind;  // for metrics
  Level level;            // if it is found
  std::string_view title;
  std::string problem;  // for people, with the mend; empty if all is well
};

struct Health {
  Level level = Level::ok;
  std::string summary;        // a few words
  std::vector<Check> checks;  // the gravest first
};

struct Judgement {
  Health replica;  // its level and summary cover the others too
  std::vector<Health> routes;
  std::vector<Health> key_sets;
};

Judgement judge(const Report& report);

}  // namespace bloomgate::admin
