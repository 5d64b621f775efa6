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
#include "app/restart/handover.hpp"
#include "app/restart/new_upstreams.hpp"
#include "app/restart/takeover.hpp"

namespace bloomgate::app {
namespace {

constexpr Duration kReadinessInterval = 10ms;
constexpr Duration kWarmUpAgainAfter = 1s;
constexpr Duration kReportWaitingEvery = 10s;

// If this process made way, systemd would start another on the same socket.
constexpr const char* kUnderSystemd = "systemd holds its socket; use \"systemctl restart\"";

admin::Deployment deployment_of(const Config& config) {
  return {config.admin.token, all_key_sets(config), config.registry.connection_string};
}

void warn_of_unused_settings(const Config& config) {
  for (const std::string& message : config.unused_settings) log::warning("{}", message);
}

// A replica's life. What may block, such as a reload, runs on the control loop, which is the main thread's.
// Signals arrive on the admin loop, which never blocks, so /readyz fails as soon as one asks to stop.
class Service final : Handover::Handler, Takeover::Handler {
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

  // Throws SetupError, but never once it has accepted a connection.
  void run(bool may_take_over) {
    admin_loop_.on_signals({SIGTERM, SIGINT, SIGHUP}, [this](int signal) { on_signal(signal); });
    open_sockets(may_take_over);
    watch_key_sets();
    gateway_.emplace(config_.gateway, sockets_.clients, tables_.states(), registry_,
                     admin::read_mode_switches(config_.registry.connection_string));
    api_.emplace(admin_loop_, sockets_.admin, deployment_of(config_), *gateway_, registry_,
                 [this](ReloadDone done) { request_reload(std::move(done)); });
    log::info("bloomgate {} listens on {} (threads: {}); the admin port is {}", BLOOMGATE_VERSION,
              net::Endpoint{config_.gateway.listen.host, gateway_->port()}.to_string(), config_.gateway.threads,
              net::Endpoint{config_.admin.listen.host, net::port_of(sockets_.admin)}.to_string());
    takeover_ ? adopt_mode_switches(takeover_->old_state()) : start_accepting();
    admin_thread_ = std::thread([this] { admin_loop_.run(); });
    startup_timer_.expire_after(0s);
    table_timer_.expire_after(next_table_check_);
    control_loop_.run();
    if (!failure_.empty()) throw SetupError(failure_);
  }

 private:
  using Watches = std::map<std::string, std::shared_ptr<keyset::Watch>>;
  using ReloadDone = std::function<void(const std::string& refusal)>;

  void open_sockets(bool may_take_over) {
    sockets_ = activated_sockets(config_);
    is_activated_ = sockets_.clients || sockets_.admin;
    try {
      if (!sockets_.clients) sockets_.clients = net::listen_on(config_.gateway.listen);
    } catch (const net::AddressInUse& fault) {
      if (is_activated_) throw;
      if (!may_take_over)
        throw SetupError(fmt::format("{}; to replace a running gateway, add --takeover", fault.what()));
      takeover_.emplace(control_loop_, static_cast<Takeover::Handler&>(*this), config_.gateway.listen);
      sockets_ = takeover_->take_sockets();
      if (net::listening_address(sockets_.admin.get()) != net::address_to_bind(config_.admin.listen))
        sockets_.admin = {};
    }
    if (!sockets_.admin) sockets_.admin = net::listen_on(config_.admin.listen);
  }

  void start_accepting() {
    gateway_->start_accepting();
    admin_loop_.post([this] { api_->start_accepting(); });
    handover_.emplace(control_loop_, static_cast<Handover::Handler&>(*this), std::exchange(sockets_, {}),
                      is_activated_ ? kUnderSystemd : "");
  }

  bool is_accepting() const { return handover_.has_value(); }

  // PostgreSQL may not have stored them. They must be in force before the first request, so the gateway hears first.
  void adopt_mode_switches(const ReplicaState& old) {
    gateway::ModeSwitches switches = gateway_->mode_switches();
    switches.merge(admin::decode_switches(old.mode_switches));
    gateway_->switch_modes(switches);
    admin_loop_.post([this, switches] { api_->merge_switches(switches); });
  }

  ReplicaState current_state() override {
    ReplicaState state{.backends = backend_urls(config_.gateway.origin),
                       .mode_switches = admin::encode(gateway_->mode_switches()),
                       .not_founds = gateway_->not_found_hints()};
    for (const auto& [name, watch] : watches_) {
      if (!why_not_protecting(name, *watch).reason.empty()) state.unprotected.insert(name);
    }
    return state;
  }

  void on_replaced() override { drain(); }

  void on_proceed(const ReplicaState& latest) override {
    adopt_mode_switches(latest);
    gateway_->adopt_exceptions(latest.not_founds);
    start_accepting();
  }

  void on_refused(const std::string& reason) override {
    failure_ = reason;
    control_loop_.stop();
  }

  void on_idle_connection(const net::SharedDescriptor& connection) override {
    is_replaced_ ? handover_->pass_on(connection) : gateway_->adopt(connection);
  }

  void on_old_process_gone() override { stop_if_drained(); }

  void on_signal(int signal) {
    if (signal == SIGHUP) return request_reload([](const std::string& /*refusal*/) {});
    api_->set_draining();
    control_loop_.post([this] {
      if (std::exchange(is_signalled_, true)) return cut_short("a second signal arrived");
      drain();
    });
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

  struct Obstacle {
    std::string reason;  // empty if there is none
    bool needs_operator = false;
  };

  Obstacle why_not_protecting(const std::string& name, const keyset::Watch& watch) const {
    const auto table = tables_.states().find(name);
    if (table != tables_.states().end() && !table->second.fault.empty()) return {table->second.fault, true};
    if (table == tables_.states().end() || !table->second.is_known) return {"PostgreSQL has not described its table"};
    const keyset::WatchStatus status = registry_.status(watch);
    if (status.why_not.empty()) return {};
    return status.setup_fault.empty() ? Obstacle{status.why_not} : Obstacle{status.setup_fault, true};
  }

  bool is_off(const std::string& name) const {
    return std::ranges::any_of(config_.gateway.routes, [&](const gateway::RouteSettings& route) {
      return route.name == name && route.mode == gateway::Mode::off;
    });
  }

  // Whether this process would protect all but what the old one does not either. If it never will, the takeover fails.
  // A name that the old one does not know must be protected, since it may be a route's new name.
  bool matches_old_process() {
    for (const auto& [name, watch] : watches_) {
      const bool must_protect = !takeover_->old_state().unprotected.contains(name) && !is_off(name);
      const Obstacle obstacle = why_not_protecting(name, *watch);
      if (must_protect ? obstacle.reason.empty() : is_settled(name, *watch)) continue;
      if (obstacle.needs_operator) {
        on_refused(fmt::format("not taking over, since {} would not be protected: {}", name, obstacle.reason));
      } else if (steady_now() >= report_waiting_at_) {
        report_waiting(fmt::format("{}: {}", name, obstacle.reason));
      }
      return false;
    }
    return true;
  }

  void report_waiting(const std::string& obstacle) {
    report_waiting_at_ = steady_now() + kReportWaitingEvery;
    log::info("not taking over yet, because of {}. To take over all the same, stop the old process", obstacle);
  }

  void watch_startup() {
    const bool is_ready =
        (is_accepting() || matches_old_process()) &&
        std::ranges::all_of(watches_, [this](const auto& entry) { return is_settled(entry.first, *entry.second); });
    if (!is_ready) return startup_timer_.expire_after(kReadinessInterval);
    admin_loop_.post([this] { api_->set_ready([this] { control_loop_.post([this] { warm_up(); }); }); });
  }

  // The last step before a takeover.
  void warm_up() {
    if (is_accepting()) return;
    if (!matches_old_process()) return warm_up_timer_.expire_after(kWarmUpAgainAfter);
    const std::string silent = silent_new_upstream(config_.gateway.origin, takeover_->old_state().backends);
    if (!silent.empty()) return on_warmed_up(silent);
    gateway_->learn_not_founds(takeover_->old_state().not_founds, [this](const std::string& obstacle) {
      control_loop_.post([this, obstacle] { on_warmed_up(obstacle); });
    });
  }

  void on_warmed_up(const std::string& obstacle) {
    if (obstacle.empty()) return takeover_->report_ready();
    if (!std::exchange(has_warmed_up_once_, true) || steady_now() >= report_waiting_at_) report_waiting(obstacle);
    warm_up_timer_.expire_after(kWarmUpAgainAfter);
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
      warn_of_unused_settings(wanted);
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
    if (std::exchange(is_draining_, true)) return;
    if (!is_accepting()) return control_loop_.stop();
    is_replaced_ = handover_->close();
    log::info("draining, for up to {} s", to_seconds(config_.drain_timeout));
    startup_timer_.cancel();
    table_timer_.cancel();
    drain_timer_.expire_after(config_.drain_timeout);
    // A stopping replica's admin port says so until the end. A replaced one leaves the port to the new process.
    const auto close_admin = [this] { admin_loop_.post([this] { api_->close([this] { note_drained(); }); }); };
    if (!is_replaced_) {
      draining_ports_ = 1;
      return gateway_->drain(close_admin, std::nullopt);
    }
    draining_ports_ = 2;
    close_admin();
    const auto pass_on = [this](const net::SharedDescriptor& connection) {
      control_loop_.post([this, connection] { handover_->pass_on(connection); });
    };
    gateway_->drain([this] { note_drained(); }, http::Replacement{pass_on, config_.drain_timeout * 4 / 5});
  }

  // From any thread.
  void note_drained() {
    control_loop_.post([this] {
      --draining_ports_;
      stop_if_drained();
    });
  }

  // A process that is replaced soon after its own takeover still has the older one's connections to pass on.
  void stop_if_drained() {
    const bool is_relaying = is_replaced_ && takeover_ && !takeover_->is_over();
    if (is_draining_ && draining_ports_ == 0 && !is_relaying) control_loop_.stop();
  }

  void cut_short(std::string_view reason) {
    log::warning("closing the remaining connections: {}", reason);
    control_loop_.stop();
  }

  std::string config_path_;
  Config config_;
  TableMonitor tables_;
  Duration next_table_check_;  // after the first, which comes before listening
  Instant report_waiting_at_ = steady_now() + kReportWaitingEvery;
  bool is_activated_ = false;  // by systemd
  bool has_warmed_up_once_ = false;
  bool is_signalled_ = false;
  bool is_draining_ = false;
  bool is_replaced_ = false;
  int draining_ports_ = 0;
  std::string failure_;

  // Both loops outlive all that posts to them.
  net::Loop control_loop_;
  net::Loop admin_loop_;
  net::Timer startup_timer_{control_loop_, [this] { watch_startup(); }};
  net::Timer warm_up_timer_{control_loop_, [this] { warm_up(); }};
  net::Timer table_timer_{control_loop_, [this] { check_tables(); }};
  net::Timer drain_timer_{control_loop_, [this] { cut_short("timeouts.drain_ms has passed"); }};
  ListeningSockets sockets_;  // until it accepts
  std::optional<Takeover> takeover_;
  std::optional<Handover> handover_;
  keyset::Registry registry_;
  Watches watches_;
  std::optional<gateway::Gateway> gateway_;
  std::optional<admin::Api> api_;
  std::thread admin_thread_;
};

}  // namespace

int serve(const std::string& config_path, bool takeover) {
  Config config = load_config(config_path);
  log::configure(config.log);
  warn_of_unused_settings(config);
  log::debug("up to {} files may be open", raise_open_file_limit());
  int exit_status = EXIT_FAILURE;
  try {
    Service(config_path, std::move(config)).run(takeover);
    exit_status = EXIT_SUCCESS;
  } catch (const SetupError& fault) {
    log::error("{}", naming_config(fault.what(), config_path));
  }
  if (exit_status == EXIT_SUCCESS) log::info("stopped");
  log::shut_down();
  return exit_status;
}

}  // namespace bloomgate::app
