#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <optional>

#include "cache/coding.hpp"
#include "cache/entry.hpp"

namespace bloomgate::cache {

// An entry's compressed forms, each made when a client first wants it. They are only ever sent: the entry alone is
// looked up, judged by its stamp, revalidated and compared with the origin's answers. Safe from any thread.
class CompressedCopies {
 public:
  // For an answer that may be compressed, this adds Accept-Encoding to the Vary in `head`. Null for any other.
  static std::shared_ptr<CompressedCopies> prepare(const Policy& policy, int status, std::string& head,
                                                   std::size_t body_size);

  // Whether the coding has been tried. It takes no lock, and once true it stays true.
  bool is_settled(Coding coding) const { return slots_[index_of(coding)].is_settled.load(std::memory_order_acquire); }

  // Null if it has not been tried, or saved too little.
  const EntryPtr& find(Coding coding) const { return is_settled(coding) ? slots_[index_of(coding)].copy : none_; }

  // Only the first call for a coding counts.
  void settle(Coding coding, EntryPtr copy);

  // All the memory that they take, and the part of it that is charged to body_memory.
  std::size_t bytes() const;
  std::size_t charged_bytes() const;

 private:
  struct Slot {
    std::atomic<bool> is_settled{false};
    std::once_flag once;
    EntryPtr copy;
  };

  std::array<Slot, kCodings.size()> slots_;
  static inline const EntryPtr none_;
};

// What `entry` is sent as, given its body in that coding. Null if `compressed` is empty.
EntryPtr make_compressed_copy(const Entry& entry, Coding coding, std::string_view compressed);

// Gives `entry` the compressed bodies of `old`, whose body is the same.
void inherit_copies(const Entry& entry, const Entry& old);

// The coding in which to answer from an entry that has `copies`. Nothing: send the entry as it is.
std::optional<Coding> coding_for(const Entry& entry, const http::Fields& request);

}  // namespace bloomgate::cache
