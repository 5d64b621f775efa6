#pragma once

#include <stdexcept>

namespace bloomgate {

// A fault in the set-up, which waiting will not cure. The message names the cause and the mend, and holds no secret.
struct SetupError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace bloomgate
