#pragma once

#include <chrono>

#include "base/clock.hpp"

namespace bloomgate::keyset {

// The first moment after `after` at which local clocks show `time_of_day`. Each date has exactly one: where the
// clocks go back it is the earlier, and where they skip the time it comes as much later as they skipped.
WallTime next_nightly(WallTime after, std::chrono::minutes time_of_day);

}  // namespace bloomgate::keyset
