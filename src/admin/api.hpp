#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "admin/options.hpp"
#include "gateway/gateway.hpp"
#include "keyset/registry.hpp"
#include "net/loop.hpp"
#include "net/shared_descriptor.hpp"

namespace bloomgate::admin {

// The part of the config that a reload can change.
struct Deployment {
  std::string token;
  std::vector<KeySetSettings> key_sets;  // those of the routes too
  std::string connection_string;         // read only at the start
};

// The admin port. Use it on its loop, or while that does not run. Stop the registry before destroying it.
class Api {
 public:
  // Reloads the config off the loop, and then calls back on it, with the reason for a refusal or with nothing.
  using ConfigReloader = std::function<void(std::function<void(const std::string& refusal)>)>;

  Api(net::Loop& loop, net::SharedDescriptor listening, const Deployment& deployment, gateway::Gateway& gateway,
      keyset::Registry& registry, ConfigReloader reload_config);
  ~Api();

  void start_accepting();
  void deploy(const Deployment& deployment);
  void set_refused_config(std::string reason);
  void merge_switches(const gateway::ModeSwitches& switches);

  // /readyz answers 200 between these two, once the stored switches of mode are in force.
  void set_ready(std::function<void()> done);
  void set_draining();

  // Stops accepting, and calls `done` once requests in flight have been answered.
  void close(std::function<void()> done);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace bloomgate::admin
