#include "app/process.hpp"

#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <thread>

namespace bloomgate::app {
namespace {

// A group without a quota has "max" in version 2's file, and -1 in version 1's.
std::optional<double> quota_of(const std::string& directory) {
  double quota = 0;
  double period = 0;
  if (std::ifstream unified(directory + "/cpu.max"); unified) {
    unified >> quota >> period;
  } else {
    std::ifstream(directory + "/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream(directory + "/cpu/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? std::optional(quota / period) : std::nullopt;
}

std::string own_cgroup() {
  std::ifstream memberships("/proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    if (line.starts_with("0::")) return line.substr(3);
  }
  return {};
}

std::size_t count_usable_cores() {
  cpu_set_t allowed;
  const double cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                           ? CPU_COUNT(&allowed)
                           : static_cast<double>(std::thread::hardware_concurrency());
  const double quota = cpu_quota("/sys/fs/cgroup", own_cgroup()).value_or(cores);
  return static_cast<std::size_t>(std::max(1.0, std::min(cores, std::ceil(quota))));
}

}  // namespace

std::size_t usable_cores() {
  static const std::size_t cores = count_usable_cores();
  return cores;
}

std::optional<double> cpu_quota(const std::string& root, std::string group) {
  std::optional<double> tightest;
  while (true) {
    if (const auto quota = quota_of(root + group)) tightest = std::min(*quota, tightest.value_or(*quota));
    const std::size_t slash = group.rfind('/');
    if (slash == std::string::npos) return tightest;
    group.resize(slash);
  }
}

std::size_t raise_open_file_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit raised{limit.rlim_max, limit.rlim_max};
  return setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : limit.rlim_cur;
}

}  // namespace bloomgate::app
