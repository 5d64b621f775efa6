#include "postgres/mode_store.hpp"

#include <fmt/core.h>

#include <memory>

#include "postgres/sql_text.hpp"

namespace bloomgate::postgres {

void ModeStore::update(const Change& change, Duration timeout) {
  const auto close = [](Connection* connection) { connection->abandon(); };
  const std::unique_ptr<Connection, decltype(close)> closer(&connection_, close);
  connection_.set_timeout_for_each_call(timeout);
  constexpr int kAttempts = 10;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const std::string stored = connection_.run_limited("SELECT bloomgate.mode_switches()").value();
    const std::string wanted = change(stored);
    if (wanted == stored) return;
    const std::string sql =
        fmt::format("SELECT bloomgate.replace_mode_switches({}, {})", literal(stored), literal(wanted));
    if (connection_.run_writing(sql).value() == "t") return;
  }
  throw Outage("other replicas keep changing the modes");
}

}  // namespace bloomgate::postgres
