#pragma once

#include <functional>
#include <memory>
#include <string>

#include "gateway/mode_switches.hpp"
#include "gateway/settings.hpp"
#include "gateway/stats.hpp"

namespace bloomgate::keyset {
class Registry;
}

namespace bloomgate::gateway {

// By route name.
using TableStates = std::map<std::string, TableState>;

// The public listener and its worker threads. Call it from any one thread at a time, none of its own;
// status(), explain() and those for modes are safe from several. Callbacks run on a worker.
class Gateway {
 public:
  // Starts serving. Throws SetupError if it cannot listen, or a certificate or route is bad.
  Gateway(const Settings& settings, const TableStates& tables, keyset::Registry& registry, ModeSwitches switches);
  // Stops at once. Stop the registry first, so that it calls no worker back.
  ~Gateway();

  // Replaces what can change without a restart, and drops no request. If it throws SetupError, nothing has changed.
  void apply(const Settings& settings, const TableStates& tables);
  void update(const TableStates& tables);

  // Stops accepting, and calls `done` once requests in flight have been answered.
  void drain(std::function<void()> done);

  std::uint16_t port() const;
  Status status() const;

  // They apply to the routes of later configs too.
  void switch_modes(ModeSwitches switches);
  ModeSwitches mode_switches() const;

  // Says what would answer this request now. It sends nothing to the origin and stores nothing.
  void explain(http::Request request, const net::Address& client, std::function<void(Explanation)> done);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace bloomgate::gateway
