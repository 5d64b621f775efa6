#include "app/commands/serve.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <csignal>
#include <cstdlib>
#include <map>
#include <thread>
#include <utility>

#include "admin/api.hpp"
#include "admin/mode_control.hpp"
#include "app/commands/database_checks.hpp"
#include "app/commands/table_monitor.hpp"
#include "app/config/config.hpp"
#include "app/process.hpp"

namespace bloomgate::app {
namespace {

constexpr Duration kReadinessInterval = 10ms;

admin::Deployment deployment_of(const Config& config) {
  return {config.admin.token, all_key_sets(config), config.registry.connection_string};
}

// A replica's life. What may block, such as a reload, runs on the control loop, which is the main thread's.
// Signals arrive on the admin loop, which never blocks, so /readyz fails as soon as one asks to stop.
class Service {
 public:
  Service(std::string config_path, Config config)
      : config_path_(std::move(config_path)),
        config_(std::move(config)),
        tables_(config_path_, config_.registry.connection_string),
        next_table_check_(tables_.refresh(config_)),
        registry_(config_.registry, config_.gateway.redis) {}

  ~Service() {
    registry_.stop();
    admin_loop_.stop();
    if (admin_thread_.joinable()) admin_thread_.join();
  }

  void run() {
    admin_loop_.on_signals({SIGTERM, SIGINT, SIGHUP}, [this](int signal) { on_signal(signal); });
    watch_key_sets();
    gateway_.emplace(config_.gateway, tables_.states(), registry_,
                     admin::read_mode_switches(config_.registry.connection_string));
    api_.emplace(admin_loop_, config_.admin.listen, deployment_of(config_), *gateway_, registry_,
                 [this](ReloadDone done) { request_reload(std::move(done)); });
    log::info("bloomgate {} listens on {} (threads: {}); the admin port is {}", BLOOMGATE_VERSION,
              net::Endpoint{config_.gateway.listen.host, gateway_->port()}.to_string(), config_.gateway.threads,
              net::Endpoint{config_.admin.listen.host, api_->port()}.to_string());
    admin_thread_ = std::thread([this] { admin_loop_.run(); });
    startup_timer_.expire_after(0s);
    table_timer_.expire_after(next_table_check_);
    control_loop_.run();
  }

 private:
  using Watches = std::map<std::string, std::shared_ptr<keyset::Watch>>;
  using ReloadDone = std::function<void(const std::string& refusal)>;

  void on_signal(int signal) {
    if (signal == SIGHUP) return request_reload([](const std::string& /*refusal*/) {});
    api_->set_draining();
    control_loop_.post([this] { drain(); });
  }

  void check_tables() {
    table_timer_.expire_after(tables_.refresh(config_));
    gateway_->update(tables_.states());
  }

  // What cannot be protected until an operator acts is proxied, and must not keep the other routes from their traffic.
  bool is_settled(const std::string& name, const keyset::Watch& watch) const {
    const auto table = tables_.states().find(name);
    if (table == tables_.states().end()) return false;
    if (!table->second.fault.empty()) return true;
    const keyset::WatchStatus status = registry_.status(watch);
    return table->second.is_known && (status.loaded_once || !status.setup_fault.empty());
  }

  void watch_startup() {
    const bool is_ready =
        std::ranges::all_of(watches_, [this](const auto& entry) { return is_settled(entry.first, *entry.second); });
    if (!is_ready) return startup_timer_.expire_after(kReadinessInterval);
    admin_loop_.post([this] { api_->set_ready(); });
  }

  void watch_key_sets() {
    Watches watches;
    for (const admin::KeySetSettings& set : all_key_sets(config_)) watches[set.name] = registry_.watch(set.watch);
    watches_ = std::move(watches);
  }

  void request_reload(ReloadDone done) {
    control_loop_.post([this, done = std::move(done)] {
      const std::string refusal = try_reload();
      if (refusal.empty()) {
        log::info("reloaded {}", config_path_);
      } else {
        log::error("the config was refused, and the old one stays: {}", refusal);
      }
      admin_loop_.post([this, done, refusal, deployment = deployment_of(config_)] {
        if (refusal.empty()) api_->deploy(deployment);
        api_->set_refused_config(refusal);
        done(refusal);
      });
    });
  }

  std::string try_reload() {
    if (is_draining_) return "this replica is shutting down";
    try {
      Config wanted = load_config(config_path_);
      if (const auto fields = changes_needing_restart(config_, wanted); !fields.empty()) {
        return fmt::format("changing {} needs a restart", fmt::join(fields, ", "));
      }
      const gateway::TableStates states = tables_.inspect_changes(wanted, config_);
      gateway_->apply(wanted.gateway, states);
      tables_.adopt(states);
      config_ = std::move(wanted);
      watch_key_sets();
      return {};
    } catch (const SetupError& fault) {
      return naming_config(fault.what(), config_path_);
    } catch (const postgres::Outage& outage) {
      return fmt::format("the new tables cannot be checked while PostgreSQL does not answer: {}", outage.what());
    }
  }

  void drain() {
    if (std::exchange(is_draining_, true)) return cut_short("a second signal arrived");
    log::info("draining, for up to {} s", to_seconds(config_.drain_timeout));
    startup_timer_.cancel();
    table_timer_.cancel();
    drain_timer_.expire_after(config_.drain_timeout);
    gateway_->drain([this] { admin_loop_.post([this] { api_->close([this] { control_loop_.stop(); }); }); });
  }

  void cut_short(std::string_view reason) {
    log::warning("closing the remaining connections: {}", reason);
    control_loop_.stop();
  }

  std::string config_path_;
  Config config_;
  TableMonitor tables_;
  Duration next_table_check_;  // after the first, which comes before listening
  bool is_draining_ = false;

  // Both loops outlive all that posts to them.
  net::Loop control_loop_;
  net::Loop admin_loop_;
  net::Timer startup_timer_{control_loop_, [this] { watch_startup(); }};
  net::Timer table_timer_{control_loop_, [this] { check_tables(); }};
  net::Timer drain_timer_{control_loop_, [this] { cut_short("timeouts.drain_ms has passed"); }};
  keyset::Registry registry_;
  Watches watches_;
  std::optional<gateway::Gateway> gateway_;
  std::optional<admin::Api> api_;
  std::thread admin_thread_;
};

}  // namespace

int serve(const std::string& config_path) {
  Config config = load_config(config_path);
  log::configure(config.log);
  log::debug("up to {} files may be open", raise_open_file_limit());
  int exit_status = EXIT_FAILURE;
  try {
    Service(config_path, std::move(config)).run();
    exit_status = EXIT_SUCCESS;
  } catch (const SetupError& fault) {
    log::error("{}", naming_config(fault.what(), config_path));
  }
  if (exit_status == EXIT_SUCCESS) log::info("stopped");
  log::shut_down();
  return exit_status;
}

}  // namespace bloomgate::app
