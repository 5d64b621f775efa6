#include "app/commands/remote.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>
#include <future>
#include <nlohmann/json.hpp>

#include "app/commands/status_text.hpp"
#include "app/commands/terminal.hpp"
#include "app/config/config.hpp"
#include "base/error.hpp"
#include "http/blocking_client.hpp"

namespace bloomgate::app::remote {
namespace {

constexpr Duration kTimeout = 30s;
constexpr Duration kRebuildTimeout = 24h;

class Target {
 public:
  explicit Target(std::string path) : text_(std::move(path)) {}

  Target& with(std::string_view name, const std::optional<std::string>& value) {
    if (!value) return *this;
    text_ += fmt::format("{}{}=", text_.find('?') == std::string::npos ? '?' : '&', name);
    for (const char c : *value) {
      text_ += is_alphanumeric(c) ? std::string(1, c) : fmt::format("%{:02X}", static_cast<unsigned char>(c));
    }
    return *this;
  }
  Target& with_each(std::string_view name, const std::vector<std::string>& values) {
    for (const std::string& value : values) with(name, value);
    return *this;
  }
  const std::string& text() const { return text_; }

 private:
  std::string text_;
};

// A port that listens on every address is reached through loopback.
net::Endpoint reachable(net::Endpoint listen) {
  if (listen.host == "0.0.0.0") listen.host = "127.0.0.1";
  if (listen.host == "::") listen.host = "::1";
  return listen;
}

class Client {
 public:
  explicit Client(const Options& options) : prints_json_(options.json) {
    if (options.admin_url.empty()) {
      const admin::Options admin = load_admin_options(options.config_path);
      origin_.endpoint = reachable(admin.listen);
      token_ = admin.token;
    } else {
      const bool has_scheme = options.admin_url.find("://") != std::string::npos;
      origin_ = http::Origin::parse((has_scheme ? "" : "http://") + options.admin_url);
      const char* token = std::getenv("BLOOMGATE_ADMIN_TOKEN");
      token_ = token != nullptr ? printable(token) : "";
    }
  }

  // Throws SetupError if there is no answer, or one with an "error".
  Json call(std::string_view method, const Target& target, Duration timeout = kTimeout) const {
    const std::string credentials = "Bearer " + token_;
    http::Fields fields;
    if (!token_.empty()) fields.push_back({"Authorization", credentials});
    const auto result =
        http::send_and_wait({.origins = {origin_}, .stall_timeout = timeout}, method, target.text(), fields);
    const std::string port = origin_.endpoint.to_string();
    if (!result.failure.empty()) {
      throw SetupError(
          fmt::format("the admin port {} does not answer ({}); is bloomgate serving?", port, result.failure));
    }
    if (result.response.status == 401) {
      throw SetupError(
          fmt::format("{} wants another token: give its --config, or --admin and BLOOMGATE_ADMIN_TOKEN", port));
    }
    Json answer = Json::parse(result.body, nullptr, false);
    if (!answer.is_object()) throw SetupError(port + " is not bloomgate's admin port");
    if (answer.contains("error")) throw SetupError(answer.at("error").get<std::string>());
    return answer;
  }

  void show(const Json& answer, const std::string& text) const {
    fmt::print("{}", prints_json_ ? answer.dump(2) + '\n' : text);
  }

  void show(const Json& answer, std::string (*to_text)(const Json&)) const try {
    show(answer, prints_json_ ? std::string() : to_text(answer));
  } catch (const Json::exception&) {
    throw SetupError("the gateway runs another version of bloomgate: use that version's command, or --json");
  }

 private:
  http::Origin origin_;
  std::string token_;
  bool prints_json_;
};

int exit_status(bool succeeded) {
  return succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
}

int show_delivery(const Client& client, const Json& delivery, std::string_view deed) {
  const std::string failure = printable(delivery.at("failure").get<std::string>());
  const std::string reach =
      delivery.at("everywhere")
          ? "on every running replica" + (failure.empty() ? "" : ", but a restart would undo it: " + failure)
      : failure.empty() ? "on this replica; without a feed, no other hears of it"
                        : "on this replica only: " + failure;
  client.show(delivery, fmt::format("{} {}.\n", deed, reach));
  return exit_status(failure.empty());
}

void show_progress_until(const Client& client, const std::future<Json>& answer) {
  constexpr const char* kClearLine = "\r\x1b[K";
  do {
    const std::string progress = progress_text(client.call("GET", Target("/status")));
    fmt::print(stderr, "{}{}", kClearLine, progress.empty() ? progress_bar(0, 0) : progress);
  } while (answer.wait_for(100ms) != std::future_status::ready);
  fmt::print(stderr, "{}", kClearLine);
}

}  // namespace

int status(const Options& options) {
  const Client client(options);
  const Json answer = client.call("GET", Target("/status"));
  client.show(answer, status_text);
  return EXIT_SUCCESS;
}

int rebuild(const Options& options, bool wait) {
  const Client client(options);
  const Target target = Target("/reload").with("route", options.route).with("wait", wait ? "true" : "false");
  auto pending = std::async(std::launch::async, [&] { return client.call("POST", target, kRebuildTimeout); });
  if (wait && isatty(STDERR_FILENO) == 1) show_progress_until(client, pending);
  const Json answer = pending.get();
  std::string text = wait ? "" : "The rebuild has begun.\n";
  for (const Json& report : answer.value("reports", Json::array())) text += verification_text(report) + '\n';
  client.show(answer, text);
  return exit_status(answer.value("passed", true));
}

int purge(const Options& options, const std::vector<std::string>& key) {
  const Client client(options);
  const Target target = Target("/purge").with("route", options.route).with_each("key", key);
  return show_delivery(client, client.call("POST", target), "Purged");
}

int set_mode(const Options& options, const std::string& mode) {
  const Client client(options);
  const Target target = Target("/mode").with("route", options.route).with("mode", mode);
  const Json answer = client.call("POST", target);
  const std::string deed = mode == "config" ? "Lifted the switch" : "Switched to " + mode;
  if (!answer.value("stored", false) || !answer.at("everywhere")) return show_delivery(client, answer, deed);
  const bool holds = mode == "off" || mode == "observe";
  client.show(answer,
              fmt::format("{} on every replica{}.\n", deed, holds ? ", until \"bloomgate mode config\" lifts it" : ""));
  return EXIT_SUCCESS;
}

int explain(const Options& options, const std::string& url, const std::vector<std::string>& headers) {
  const Client client(options);
  const Json answer = client.call("GET", Target("/explain").with("url", url).with_each("header", headers));
  client.show(answer, explanation_text);
  return EXIT_SUCCESS;
}

int reload_config(const Options& options) {
  const Client client(options);
  client.show(client.call("POST", Target("/config/reload")), "This replica has reloaded its config.\n");
  return EXIT_SUCCESS;
}

}  // namespace bloomgate::app::remote
