#pragma once

#include <stdexcept>

#include "base/error.hpp"

// Every call in this folder that reaches PostgreSQL throws SetupError or Outage. No message holds a password.
namespace bloomgate::postgres {

// A failure that trying again may cure: no connection, a missed deadline, an interruption, a lock.
struct Outage : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A load stopped so that a migration queued behind its lock could run.
struct GaveWay : Outage {
  using Outage::Outage;
};

}  // namespace bloomgate::postgres
