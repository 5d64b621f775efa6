#include "base/random.hpp"

#include <random>

namespace bloomgate {

std::uint64_t secret_random() {
  std::random_device device;
  return std::uniform_int_distribution<std::uint64_t>{}(device);
}

double random_fraction() {
  thread_local std::mt19937_64 generator{secret_random()};
  return std::uniform_real_distribution<double>{}(generator);
}

}  // namespace bloomgate
