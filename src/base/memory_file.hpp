#pragma once

#include <memory>
#include <string_view>

namespace bloomgate {

// Bytes in a file that lives in memory and never changes. The kernel sends those to a socket without copying them.
class MemoryFile {
 public:
  // Null if there is no room for another: connections have first call on the process's descriptors.
  static std::unique_ptr<const MemoryFile> copy_of(std::string_view bytes);

  ~MemoryFile();
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;

  int descriptor() const { return descriptor_; }
  std::string_view bytes() const { return bytes_; }

 private:
  MemoryFile();

  int descriptor_ = -1;
  std::string_view bytes_;
};

}  // namespace bloomgate
