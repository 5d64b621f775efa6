#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <functional>

#include "app/commands/check.hpp"
#include "app/commands/database_checks.hpp"
#include "app/commands/init.hpp"
#include "app/commands/install.hpp"
#include "app/commands/remote.hpp"
#include "app/commands/serve.hpp"
#include "app/commands/terminal.hpp"

namespace bloomgate::app {
namespace {

class CommandLine {
 public:
  CommandLine() {
    program_.set_version_flag("--version", "bloomgate " BLOOMGATE_VERSION);
    program_.footer("Each command takes --help. A first run goes: init, install, check, serve.");
    program_.require_subcommand(0, 1);
    add_setup_commands();
    add_remote_commands();
  }

  int run(int argc, char** argv) {
    try {
      program_.parse(argc, argv);
    } catch (const CLI::ParseError& fault) {
      return program_.exit(fault);
    } catch (const std::runtime_error& fault) {
      std::fprintf(stderr, "bloomgate: %s\n", printable(naming_config(fault.what(), config_path_)).c_str());
      return EXIT_FAILURE;
    }
    if (!program_.get_subcommands().empty()) return exit_status_;
    std::fputs(program_.help().c_str(), stderr);
    return EXIT_FAILURE;
  }

 private:
  CLI::App& add(const char* name, const char* help, const std::function<int()>& action) {
    CLI::App* command = program_.add_subcommand(name, help)->footer("");
    return *command->callback([this, action] {
      install_.config_path = remote_.config_path = config_path_;
      exit_status_ = action();
    });
  }

  CLI::App& add_with_config(const char* name, const char* help, const std::function<int()>& action) {
    CLI::App& command = add(name, help, action);
    command.add_option("-c,--config", config_path_, "The config file")
        ->type_name("FILE")
        ->envname("BLOOMGATE_CONFIG")
        ->capture_default_str();
    return command;
  }

  CLI::App& add_remote(const char* name, const char* help, const std::function<int()>& action) {
    CLI::App& command = *add_with_config(name, help, action).group("Commands for a running gateway");
    command
        .add_option("--admin", remote_.admin_url,
                    "The admin port, in place of the config's; its token is read "
                    "from BLOOMGATE_ADMIN_TOKEN")
        ->type_name("URL");
    command.add_flag("--json", remote_.json, "Print the admin API's answer");
    return command;
  }

  void add_route_option(CLI::App& command) {
    const auto choose = [this](const std::string& name) { remote_.route = name; };
    command.add_option_function<std::string>("--route", choose, "One route, by name; default: all")->type_name("NAME");
  }

  void add_owner_option(CLI::App& command) {
    command
        .add_option("--postgres", install_.owner_connection,
                    "Connect as the tables' owner, if the config's role is another")
        ->type_name("URL");
  }

  static void add_client_options(CLI::App& command, std::string& host, std::vector<std::string>& headers) {
    command.add_option("--host", host, "The Host that clients send, if the origin needs it")->type_name("NAME");
    command.add_option("-H,--header", headers, "A header for the origin's login, as 'Name: value'; never printed")
        ->allow_extra_args(false);
  }

  void add_setup_commands() {
    CLI::App& propose = add("init", "Measure what the origin reads for each path, and print a config", [this] {
      init(init_);
      return EXIT_SUCCESS;
    });
    propose.add_option("--postgres", init_.postgres, "A libpq connection string")->type_name("URL")->required();
    propose.add_option("--upstream", init_.upstream, "The origin")->type_name("URL")->required();
    propose.add_option("--path", init_.paths, "A path's template, such as '/products/{id}'; give as many as you like")
        ->type_name("PATH");
    propose.add_option("--openapi", init_.openapi, "Take the paths from this description, in JSON or YAML")
        ->type_name("URL|FILE");
    CLI::Option* table = propose.add_option("--table", init_.table,
                                            "The table of every path with a placeholder; default: found for each");
    propose.add_option("--column", init_.columns, "That table's key columns; default: found")
        ->delimiter(',')
        ->needs(table);
    propose.add_option("--redis", init_.redis, "Redis, for the config")->type_name("URL");
    add_client_options(propose, init_.host, init_.headers);

    CLI::App& add_feed = add_with_config("install", "Add the change feed to the database", [this] {
      install(install_);
      return EXIT_SUCCESS;
    });
    add_feed.add_flag("--dry-run", install_.dry_run, "Print the SQL, and connect to nothing");
    add_owner_option(add_feed);

    CLI::App& test = add_with_config("check", "Test the config, PostgreSQL, Redis and what the origin reads",
                                     [this] { return check(config_path_, check_); });
    test.add_flag("--offline", check_.offline, "Test only the config and its certificates");
    add_client_options(test, check_.host, check_.headers);
    add_with_config("serve", "Run the gateway", [this] {
      return serve(config_path_, takeover_);
    }).add_flag("--takeover", takeover_, "Replace the gateway that runs on the same address, once this one is ready");
    add_owner_option(add_with_config("uninstall", "Remove the change feed from the database", [this] {
      uninstall(install_);
      return EXIT_SUCCESS;
    }));
  }

  void add_remote_commands() {
    add_remote("status", "Show what it is doing", [this] { return remote::status(remote_); });

    CLI::App& explain = add_remote("explain", "Say what would answer a request, and why",
                                   [this] { return remote::explain(remote_, url_, headers_); });
    explain.add_option("url", url_, "A path, or a whole URL")->required();
    explain.add_option("-H,--header", headers_, "A request header, as 'Name: value'")->allow_extra_args(false);

    CLI::App& reload = add_remote("reload", "Rebuild the filters from their tables",
                                  [this] { return remote::rebuild(remote_, !no_wait_); });
    reload.add_flag("--no-wait", no_wait_, "Return without waiting for the verification");
    add_route_option(reload);

    CLI::App& purge = add_remote("purge", "Drop cached entries", [this] { return remote::purge(remote_, key_); });
    add_route_option(purge);
    purge.add_option("--key", key_, "One key of that route; repeat it for each column")->allow_extra_args(false);

    CLI::App& mode = add_remote("mode", "Switch routes to off, observe or enforce on every replica, until it is lifted",
                                [this] { return remote::set_mode(remote_, mode_); });
    mode.add_option("mode,--mode", mode_, "off, observe or enforce; or config, to lift the switch")->required();
    add_route_option(mode);

    add_remote("reload-config", "Apply the config file again", [this] { return remote::reload_config(remote_); });
  }

  CLI::App program_{"An HTTP gateway that stops cache penetration, without a false 404 or an outdated answer.",
                    "bloomgate"};
  int exit_status_ = EXIT_SUCCESS;
  std::string config_path_ = "/etc/bloomgate/bloomgate.json";
  InitOptions init_;
  CheckOptions check_;
  InstallOptions install_;
  remote::Options remote_;
  bool takeover_ = false;
  bool no_wait_ = false;
  std::string url_;
  std::string mode_;
  std::vector<std::string> headers_;
  std::vector<std::string> key_;
};

}  // namespace
}  // namespace bloomgate::app

int main(int argc, char** argv) {
  std::signal(SIGPIPE, SIG_IGN);
  try {
    return bloomgate::app::CommandLine().run(argc, argv);
  } catch (const std::exception& fault) {
    std::fprintf(stderr, "bloomgate: %s\n", fault.what());
    return EXIT_FAILURE;
  }
}
