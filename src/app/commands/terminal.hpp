#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// Text for people.
namespace bloomgate::app {

// Control characters become spaces, so that text from elsewhere can neither forge a line nor steer the terminal.
std::string printable(std::string_view text);

std::string with_commas(std::uint64_t number);
std::string size_text(std::uint64_t bytes);
std::string percent_text(double share);
std::string duration_text(double seconds);

// "[#####.....]  50%"
std::string progress_bar(std::uint64_t done, std::uint64_t total);

// A bar on standard error, if that is a terminal. It is erased when this ends.
class ProgressLine {
 public:
  ProgressLine() = default;
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() { erase(); }

  void show(double share, std::string_view label);
  void erase();

 private:
  bool is_shown_ = false;
};

}  // namespace bloomgate::app
