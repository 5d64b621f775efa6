#pragma once

#include <functional>
#include <string>

#include "postgres/connection.hpp"

namespace bloomgate::postgres {

// The text that sql/modes.sql keeps. It is seldom needed, so no connection stays open.
class ModeStore {
 public:
  using Change = std::function<std::string(const std::string& stored)>;

  explicit ModeStore(std::string connection_string) : connection_(std::move(connection_string)) {}

  // Stores what `change` makes of the text, unless that is the same. It starts again if another replica came between.
  void update(const Change& change, Duration timeout);

  // From any thread.
  void interrupt() { connection_.interrupt(); }

 private:
  Connection connection_;
};

}  // namespace bloomgate::postgres
