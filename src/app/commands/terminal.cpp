#include "app/commands/terminal.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

namespace bloomgate::app {

std::string printable(std::string_view text) {
  const auto is_control = [](unsigned char byte) { return byte < ' ' || byte == 0x7f; };
  std::string line(text);
  std::ranges::replace_if(line, is_control, ' ');
  return line;
}

std::string with_commas(std::uint64_t number) {
  return number < 1000 ? fmt::to_string(number) : fmt::format("{},{:03}", with_commas(number / 1000), number % 1000);
}

std::string size_text(std::uint64_t bytes) {
  const double kilobytes = static_cast<double>(bytes) / 1024;
  return kilobytes < 1024 ? fmt::format("{:.1f} KB", kilobytes) : fmt::format("{:.1f} MB", kilobytes / 1024);
}

std::string percent_text(double share) {
  constexpr double kLeastShare = 1e-8;
  if (share > 0 && share < kLeastShare) return "under " + percent_text(kLeastShare);
  std::string digits = fmt::format("{:.6f}", share * 100);
  digits.erase(digits.find_last_not_of('0') + 1);
  if (digits.ends_with('.')) digits.pop_back();
  return digits + '%';
}

std::string duration_text(double seconds) {
  if (seconds < 1) return fmt::format("{:.0f} ms", seconds * 1000);
  if (seconds < 120) return fmt::format("{:.1f} s", seconds);
  return seconds < 7200 ? fmt::format("{:.0f} min", seconds / 60) : fmt::format("{:.0f} h", seconds / 3600);
}

std::string progress_bar(std::uint64_t done, std::uint64_t total) {
  constexpr std::uint64_t kWidth = 30;
  const std::uint64_t percent = total == 0 ? 0 : std::min(done, total) * 100 / total;
  return fmt::format("[{:.<{}}] {:3}%", std::string(percent * kWidth / 100, '#'), kWidth, percent);
}

void ProgressLine::show(double share, std::string_view label) {
  constexpr std::size_t kLongestLabel = 40;  // a line that wraps could not be erased
  if (isatty(STDERR_FILENO) == 0) return;
  erase();
  fmt::print(stderr, "{} {}", progress_bar(static_cast<std::uint64_t>(share * 100), 100),
             printable(label.substr(0, kLongestLabel)));
  is_shown_ = true;
}

void ProgressLine::erase() {
  if (std::exchange(is_shown_, false)) std::fputs("\r\x1b[K", stderr);
}

}  // namespace bloomgate::app
