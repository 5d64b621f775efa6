#include "base/log.hpp"

#include <spdlog/async.h>
#include <spdlog/sinks/basic_file_sink.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <nlohmann/json.hpp>

#include "base/error.hpp"

namespace bloomgate::log {
namespace {

constexpr std::size_t kQueuedLines = 4096;

// Each channel has its own thread, so a stalled access log cannot hold back errors.
struct Channel {
  std::shared_ptr<spdlog::details::thread_pool> writer;
  std::shared_ptr<spdlog::logger> logger;

  void open(spdlog::sink_ptr sink, const char* pattern) {
    writer = std::make_shared<spdlog::details::thread_pool>(kQueuedLines, 1);
    logger = std::make_shared<spdlog::async_logger>("", std::move(sink), writer,
                                                    spdlog::async_overflow_policy::overrun_oldest);
    logger->set_pattern(pattern, spdlog::pattern_time_type::utc);
    logger->flush_on(spdlog::level::trace);
    logger->set_level(spdlog::level::trace);
  }
};

Options settings;
Channel events;
Channel accesses;

std::string to_json(const nlohmann::ordered_json& value) {
  return value.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string on_one_line(std::string_view text) {
  std::string line;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    line += byte < 0x20 || byte == 0x7f ? fmt::format("\\x{:02x}", byte) : std::string(1, c);
  }
  return line;
}

spdlog::sink_ptr open_access_sink(const std::string& path) {
  if (path == "-") return std::make_shared<spdlog::sinks::stdout_sink_st>();
  try {
    return std::make_shared<spdlog::sinks::basic_file_sink_st>(path);
  } catch (const spdlog::spdlog_ex& failure) {
    throw SetupError(fmt::format("log.access: {}", failure.what()));
  }
}

}  // namespace

void configure(const Options& options) {
  settings = options;
  const char* pattern =
      options.format == Format::json ? R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ",%v)" : "%Y-%m-%dT%H:%M:%S.%eZ %v";
  events.open(std::make_shared<spdlog::sinks::stderr_sink_st>(), pattern);
  if (!options.access_path.empty()) accesses.open(open_access_sink(options.access_path), pattern);
}

void shut_down() {
  accesses = {};
  events = {};
}

void write(Level level, std::string_view message) {
  if (level < settings.level) return;
  constexpr std::array kNames{"debug", "info", "warning", "error"};
  const char* name = kNames.at(static_cast<std::size_t>(level));
  // The pattern supplies the object's opening brace.
  const std::string line = settings.format == Format::json ? to_json({{"level", name}, {"message", message}}).substr(1)
                                                           : fmt::format("{} {}", name, on_one_line(message));
  if (events.logger) {
    events.logger->info(line);
  } else {
    fmt::print(stderr, "{}\n", line);
  }
}

bool access_enabled() {
  return accesses.logger != nullptr;
}

void write(const Access& access) {
  if (settings.format == Format::json) {
    accesses.logger->info(R"("client":"{}","method":{},"path":{},"status":{},"outcome":"{}","seconds":{:.6f}}})",
                          access.client, to_json(access.method), to_json(access.path), access.status, access.outcome,
                          access.seconds);
  } else {
    accesses.logger->info("{} {} {} {} {} {:.6f}", access.client, access.method, on_one_line(access.path),
                          access.status, access.outcome, access.seconds);
  }
}

}  // namespace bloomgate::log
