#include "base/memory_file.hpp"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>

namespace bloomgate {
namespace {

constexpr rlim_t kMaxFiles = 4096;
constexpr rlim_t kDescriptorsPerFile = 16;

std::atomic<rlim_t> open_files{0};

bool has_room(std::size_t size) {
  rlimit descriptors{};
  rlimit file_size{};  // writing past it would raise a signal
  getrlimit(RLIMIT_NOFILE, &descriptors);
  getrlimit(RLIMIT_FSIZE, &file_size);
  return open_files <= std::min(kMaxFiles, descriptors.rlim_cur / kDescriptorsPerFile) && size <= file_size.rlim_cur;
}

}  // namespace

MemoryFile::MemoryFile() {
  ++open_files;
}

MemoryFile::~MemoryFile() {
  if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
  if (descriptor_ >= 0) close(descriptor_);
  --open_files;
}

std::unique_ptr<const MemoryFile> MemoryFile::copy_of(std::string_view bytes) {
  std::unique_ptr<MemoryFile> file(new MemoryFile);
  if (!has_room(bytes.size())) return nullptr;
  file->descriptor_ = memfd_create("bloomgate-body", MFD_CLOEXEC);
  if (write(file->descriptor_, bytes.data(), bytes.size()) != std::ssize(bytes)) return nullptr;
  const void* const mapping = mmap(nullptr, bytes.size(), PROT_READ, MAP_SHARED, file->descriptor_, 0);
  if (mapping == MAP_FAILED) return nullptr;
  file->bytes_ = {static_cast<const char*>(mapping), bytes.size()};
  return file;
}

}  // namespace bloomgate
