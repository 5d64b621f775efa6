#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdlib>

#include "app/install.hpp"
#include "app/serve.hpp"

int main(int argc, char** argv) try {
  using namespace bloomgate::app;
  std::signal(SIGPIPE, SIG_IGN);
  CLI::App program("An HTTP gateway that stops cache penetration.", "bloomgate");
  program.set_version_flag("--version", "bloomgate " BLOOMGATE_VERSION);
  program.require_subcommand(1);
  InstallOptions options;
  int status = EXIT_SUCCESS;
  const auto add = [&](const char* name, const char* help, std::function<void()> run) {
    CLI::App* command = program.add_subcommand(name, help)->callback(std::move(run));
    command->add_option("-c,--config", options.config_path, "The config file")->required();
    return command;
  };
  add("serve", "Run the gateway", [&] { status = serve(options.config_path); });
  add("install", "Add the change feed", [&] { install(options); })->add_flag("--dry-run", options.dry_run);
  add("uninstall", "Remove the change feed", [&] { uninstall(options); });
  CLI11_PARSE(program, argc, argv);
  return status;
} catch (const std::exception& fault) {
  std::fprintf(stderr, "bloomgate: %s\n", fault.what());
  return EXIT_FAILURE;
}
