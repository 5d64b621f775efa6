#pragma once

#include <functional>
#include <map>
#include <string>

#include "admin/mode_messages.hpp"
#include "gateway/gateway.hpp"
#include "keyset/registry.hpp"
#include "keyset/task_thread.hpp"
#include "net/loop.hpp"
#include "postgres/mode_store.hpp"

namespace bloomgate::admin {

// For a replica's start. None if PostgreSQL cannot tell at once; ModeControl then finds them later.
gateway::ModeSwitches read_mode_switches(const std::string& connection_string);

struct OtherReplica {
  Instant heard;
  std::map<std::string, gateway::Mode> modes;  // by route
};

struct ModeReport {
  std::string replica;
  gateway::ModeSwitches switches;
  std::string why_not_stored;  // empty unless a restart would lose a switch
  std::map<std::string, OtherReplica> others;
};

// The kill switch. A switch takes effect here at once, whatever PostgreSQL does. It is then stored there, for replicas
// that start later, and announced through the feed to those that run. Both are tried until they succeed.
// It belongs to the admin loop.
class ModeControl {
 public:
  using Switched = std::function<void(const keyset::Delivery& delivery, bool is_stored)>;

  ModeControl(net::Loop& loop, gateway::Gateway& gateway, keyset::Registry& registry, std::string connection_string);
  ~ModeControl();
  ModeControl(const ModeControl&) = delete;
  ModeControl& operator=(const ModeControl&) = delete;

  // An empty name stands for every route, and no mode for the config's.
  void set(const std::string& route, std::optional<gateway::Mode> mode, Switched done);
  void note_new_config();
  void merge(const gateway::ModeSwitches& others);

  // Calls back once the stored switches are in force, or it is clear that there are none to read.
  void when_loaded(std::function<void()> done);

  ModeReport report() const;

 private:
  void tick();
  void note_loaded();
  void adopt(gateway::ModeSwitches switches);
  // Merges with what is stored, both ways. `done` gets the failure, if any.
  void synchronise(std::function<void(const std::string&)> done);
  void announce(std::function<void(const keyset::Delivery&)> done);
  void hear(const Announcement& announcement);

  net::Loop& loop_;
  gateway::Gateway& gateway_;
  keyset::Registry& registry_;
  const std::string name_;
  gateway::ModeSwitches switches_;
  std::map<std::string, OtherReplica> others_;

  bool is_loaded_ = false;
  std::function<void()> on_loaded_;
  bool has_unstored_switch_ = false;
  std::string store_failure_;
  std::uint64_t failed_polls_ = 0;
  Instant synchronise_at_;  // the maximum while there is no need
  Instant announce_at_;     // likewise

  net::Timer timer_{loop_, [this] { tick(); }};
  postgres::ModeStore store_;
  keyset::TaskThread store_thread_{"modes"};
};

}  // namespace bloomgate::admin
