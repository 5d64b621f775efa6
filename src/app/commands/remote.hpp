#pragma once

#include <optional>
#include <string>
#include <vector>

// Commands that call a running gateway's admin API. Each returns the exit status, or throws SetupError.
namespace bloomgate::app::remote {

struct Options {
  std::string config_path;  // gives the admin port and the token, unless there is an `admin_url`
  std::string admin_url;    // its token is $BLOOMGATE_ADMIN_TOKEN
  bool json = false;
  std::optional<std::string> route;
};

int status(const Options& options);
int rebuild(const Options& options, bool wait);
int purge(const Options& options, const std::vector<std::string>& key);
int set_mode(const Options& options, const std::string& mode);
int explain(const Options& options, const std::string& url, const std::vector<std::string>& headers);
int reload_config(const Options& options);

}  // namespace bloomgate::app::remote
