#pragma once

#include <string>

// Each takes either of libpq's forms, and throws SetupError, which does not quote it, if it is malformed.
namespace bloomgate::postgres {

void validate_connection_string(const std::string& connection_string);

bool has_password(const std::string& connection_string);

// Unchanged if it holds no secret; otherwise the rest of it, in keyword=value form.
std::string without_password(const std::string& connection_string);

// The role that it logs in as, libpq's defaults included.
std::string role_of(const std::string& connection_string);

}  // namespace bloomgate::postgres
