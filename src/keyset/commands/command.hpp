#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "postgres/feed.hpp"

namespace bloomgate::keyset {

// What one replica tells all the others through the log.
struct Command {
  enum class Kind { purge, purge_key, rebuild, broadcast };
  static constexpr std::uint64_t kEverything = 0;

  Kind kind = Kind::purge;
  std::uint64_t sender = 0;
  std::uint64_t target = kEverything;  // the id of a key set's main source, or a hash of a broadcast's topic
  std::string text;                    // the key, or what is broadcast

  bool is_purge() const { return kind == Kind::purge || kind == Kind::purge_key; }
  bool concerns(const postgres::Source& source) const;

  postgres::Message encode() const;
  // Nothing for a message of another version, or a malformed one.
  static std::optional<Command> decode(const postgres::Message& message);
};

}  // namespace bloomgate::keyset
