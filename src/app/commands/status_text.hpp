#pragma once

#include <string>

#include "app/config/jsonc.hpp"

// The admin API's answers, for people.
namespace bloomgate::app {

std::string status_text(const Json& status);
std::string explanation_text(const Json& explanation);
std::string verification_text(const Json& verification);

// One line about the filters that are being built; empty if none is.
std::string progress_text(const Json& status);

}  // namespace bloomgate::app
