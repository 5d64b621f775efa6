#pragma once

#include <memory>
#include <optional>
#include <stdexcept>
#include <string>

#include "keyset/build/build.hpp"
#include "keyset/key_set.hpp"
#include "redis/options.hpp"
#include "redis/reply.hpp"

namespace bloomgate::keyset {

// Redis failed, or what it holds is unfit. The table can always be read instead.
struct SharingError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Describes a filter whose bytes lie in chunks beside it.
struct Manifest {
  std::uint64_t id = 0;  // of this upload
  std::uint64_t blocks = 0;
  std::uint64_t seed = 0;
  std::uint64_t capacity = 0;
  std::uint64_t gained = 0;
  std::uint64_t lost = 0;
  std::uint64_t checksum = 0;
  std::uint64_t scan_clock = 0;
  std::uint64_t scanned_at = 0;  // both in milliseconds since 1970
  std::uint64_t uploaded_at = 0;
  postgres::Cursor cursor;
  std::vector<std::uint64_t> fingerprints;

  WallTime scan_time() const { return WallTime(std::chrono::milliseconds(scanned_at)); }
  WallTime upload_time() const { return WallTime(std::chrono::milliseconds(uploaded_at)); }
};

// One key set's filter in Redis, for one epoch. Calls block, and throw SharingError.
class SharedFilter {
 public:
  SharedFilter(redis::Options redis, const KeySet& key_set, std::uint64_t epoch, Duration lifetime);
  // Gives up the claim.
  ~SharedFilter();
  SharedFilter(const SharedFilter&) = delete;
  SharedFilter& operator=(const SharedFilter&) = delete;

  // Whether this replica, and so no other, is to write the next copy. It only saves work: any two may write safely.
  bool claim(Duration longest);

  std::optional<Manifest> manifest();
  std::shared_ptr<Build> download(const Manifest& manifest);
  // Replaces the copy with the build as of its cursor. Nobody may write to the build meanwhile.
  void upload(const Build& build);

 private:
  redis::Reply send(std::initializer_list<std::string_view> command);
  std::string chunk_name(std::uint64_t upload_id, std::size_t offset) const;
  void retire(const Manifest& manifest);

  redis::Options redis_;
  const KeySet& key_set_;
  std::string prefix_;
  std::string lifetime_ms_;
  std::string claim_;
};

}  // namespace bloomgate::keyset
