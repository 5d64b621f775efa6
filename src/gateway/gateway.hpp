#pragma once

#include <functional>
#include <memory>
#include <string>

#include "gateway/mode_switches.hpp"
#include "gateway/not_found/not_found_hints.hpp"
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
  // Throws SetupError if a certificate or route is bad.
  Gateway(const Settings& settings, net::SharedDescriptor listening, const TableStates& tables,
          keyset::Registry& registry, ModeSwitches switches);
  // Stops at once. Stop the registry first, so that it calls no worker back.
  ~Gateway();

  void start_accepting();
  // Serves an idle connection that the process before this one has passed on.
  void adopt(const net::SharedDescriptor& connection);

  // For a takeover: the old process's hints let the new one answer 404 from its first request.
  HintsByRoute not_found_hints() const;
  void learn_not_founds(HintsByRoute hints, WarmedUp done);
  void adopt_exceptions(const HintsByRoute& hints);

  // Replaces what can change without a restart, and drops no request. If it throws SetupError, nothing has changed.
  void apply(const Settings& settings, const TableStates& tables);
  void update(const TableStates& tables);

  // Stops accepting, and calls `done` once requests in flight have been answered.
  void drain(std::function<void()> done, std::optional<http::Replacement> replacement);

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
