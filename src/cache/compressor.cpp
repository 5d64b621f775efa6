#include "cache/compressor.hpp"

#include <pthread.h>

#include <system_error>

namespace bloomgate::cache {
namespace {

EntryPtr try_to_compress(const Entry& entry, Coding coding) {
  try {
    const EntryPtr copy = make_compressed_copy(entry, coding, compress(coding, entry.body));
    return copy ? for_many_hits(copy) : nullptr;
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

}  // namespace

bool Compressor::submit(const EntryPtr& entry, Coding coding, Done done) {
  const JobName name{entry->copies.get(), coding};
  const std::size_t size = entry->body.size();
  const std::lock_guard lock(mutex_);
  if (entry->copies->is_settled(coding)) return false;
  if (const auto job = jobs_.find(name); job != jobs_.end()) {
    job->second.waiters.push_back(std::move(done));
    return true;
  }

  body_memory::Charge charge;
  const bool is_full = !jobs_.empty() && (jobs_.size() >= kMaxJobs || bytes_ + size > kMaxBytes);
  if (is_full || !charge.try_raise_to(size)) return false;
  try {
    if (threads_.size() < std::min(max_threads_, jobs_.size() + 1)) {
      threads_.emplace_back([this](const std::stop_token& stop) { work_until(stop); });
    }
  } catch (const std::system_error&) {
    if (threads_.empty()) return false;
  }
  jobs_.emplace(name, Job{entry, std::move(charge), {std::move(done)}});
  queue_.push_back(name);
  bytes_ += size;
  has_work_.notify_one();
  return true;
}

void Compressor::work_until(const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "compressor");
  for (;;) {
    std::unique_lock lock(mutex_);
    has_work_.wait(lock, stop, [this] { return !queue_.empty(); });
    if (stop.stop_requested()) return;
    const JobName name = queue_.front();
    queue_.pop_front();
    const Entry& entry = *jobs_.at(name).entry;
    lock.unlock();

    entry.copies->settle(name.second, try_to_compress(entry, name.second));

    lock.lock();
    const Job job = std::move(jobs_.extract(name).mapped());
    bytes_ -= entry.body.size();
    lock.unlock();
    for (const Done& done : job.waiters) done(&done == job.waiters.data());
  }
}

}  // namespace bloomgate::cache
