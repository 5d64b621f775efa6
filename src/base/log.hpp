#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

// Lines go to standard error from a thread of their own. When it cannot keep up, the oldest are dropped.
namespace bloomgate::log {

enum class Level { debug, info, warning, error };
enum class Format { text, json };

struct Options {
  Level level = Level::info;
  Format format = Format::text;
  std::string access_path;  // empty: no access log; "-": standard output
};

// Call before other threads start. Throws SetupError if the access log cannot be opened.
void configure(const Options& options);

// Writes out what is queued. Call last.
void shut_down();

// Control characters in the message are escaped, so users' text cannot forge a line.
void write(Level level, std::string_view message);

template <class... Args>
void debug(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::debug, fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
void info(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::info, fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
void warning(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::warning, fmt::format(format, std::forward<Args>(args)...));
}

template <class... Args>
void error(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::error, fmt::format(format, std::forward<Args>(args)...));
}

struct Access {
  std::string_view client;
  std::string_view method;
  std::string_view path;  // without the query, which may hold a secret
  std::string_view outcome;
  int status = 0;
  double seconds = 0;
};

bool access_enabled();
void write(const Access& access);

}  // namespace bloomgate::log
