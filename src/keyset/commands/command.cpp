#include "keyset/commands/command.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "keyset/key_set.hpp"

namespace bloomgate::keyset {
namespace {

// In the order of Command::Kind.
constexpr std::array<std::string_view, 4> kTopics{"purge.v1", "purge_key.v1", "rebuild.v1", "broadcast.v1"};

}  // namespace

bool Command::concerns(const postgres::Source& source) const {
  return target == kEverything || target == id_of(source);
}

postgres::Message Command::encode() const {
  return {std::string(kTopics.at(static_cast<std::size_t>(kind))), fmt::format("{} {} {}", sender, target, text)};
}

std::optional<Command> Command::decode(const postgres::Message& message) {
  const auto* topic = std::ranges::find(kTopics, message.topic);
  std::string_view rest = message.text;
  const auto sender = parse_number<std::uint64_t>(take_until(rest, ' '));
  const auto target = parse_number<std::uint64_t>(take_until(rest, ' '));
  if (topic == kTopics.end() || !sender || !target) return std::nullopt;
  return Command{static_cast<Kind>(topic - kTopics.begin()), *sender, *target, std::string(rest)};
}

}  // namespace bloomgate::keyset
