#pragma once

#include <cstddef>
#include <optional>
#include <string>

namespace bloomgate::app {

// The cores that this process's affinity and cgroup quota allowed when first asked.
std::size_t usable_cores();

// The tightest CPU quota, in cores, on `group` and its ancestors in the cgroup tree mounted at `root`.
std::optional<double> cpu_quota(const std::string& root, std::string group);

// Raises the soft limit on open files to the hard one, and returns it.
std::size_t raise_open_file_limit();

}  // namespace bloomgate::app
