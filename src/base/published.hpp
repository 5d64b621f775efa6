#pragma once

#include <atomic>
#include <memory>
#include <mutex>

namespace bloomgate {

// A value that is replaced rarely and read all the time. Readers take the lock only after it changed.
template <class T>
class Published {
 public:
  // One thread's copy. It keeps the value that it last saw alive until its next get().
  class Reader {
   public:
    explicit Reader(const Published& source) : source_(source) {}

    const std::shared_ptr<const T>& get() {
      if (const auto version = source_.version_.load(std::memory_order_acquire); version != seen_) {
        value_ = source_.get();
        seen_ = version;
      }
      return value_;
    }

   private:
    const Published& source_;
    std::shared_ptr<const T> value_;
    std::uint64_t seen_ = 0;
  };

  void set(std::shared_ptr<const T> value) {
    const std::lock_guard lock(mutex_);
    value_.swap(value);
    version_.fetch_add(1, std::memory_order_release);
  }

  std::shared_ptr<const T> get() const {
    const std::lock_guard lock(mutex_);
    return value_;
  }

 private:
  mutable std::mutex mutex_;
  std::shared_ptr<const T> value_;
  std::atomic<std::uint64_t> version_{0};
};

}  // namespace bloomgate
