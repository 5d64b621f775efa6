#pragma once

#include <memory>
#include <mutex>
#include <shared_mutex>

#include "postgres/lookup_pool.hpp"

namespace bloomgate::keyset {

// The lookup pool, which readers may outlive.
class Lookups {
 public:
  explicit Lookups(postgres::LookupPool::Options options)
      : pool_(std::make_unique<postgres::LookupPool>(std::move(options))) {}

  // False, without calling `use`, once it is closed.
  template <class Use>
  bool with_pool(Use use) {
    const std::shared_lock lock(mutex_);
    if (pool_) use(*pool_);
    return pool_ != nullptr;
  }

  // Fails what is unanswered.
  void close() {
    const std::lock_guard lock(mutex_);
    pool_.reset();
  }

 private:
  std::shared_mutex mutex_;
  std::unique_ptr<postgres::LookupPool> pool_;
};

}  // namespace bloomgate::keyset
