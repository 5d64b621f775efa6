#pragma once

#include <string>
#include <vector>

#include "postgres/connection.hpp"

namespace bloomgate::postgres {

// For each table, in one cheap query, whether a foreign key leads from it or to it. False for one that is missing.
std::vector<bool> have_foreign_keys(Connection& connection, const std::vector<std::string>& tables);

}  // namespace bloomgate::postgres
