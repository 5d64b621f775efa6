#pragma once

#include <thread>

namespace bloomgate {

// While it lives, freed memory goes back to the system within seconds. Left alone, malloc keeps most of its peak.
class HeapTrimmer {
 public:
  HeapTrimmer();

 private:
  std::jthread thread_;
};

}  // namespace bloomgate
